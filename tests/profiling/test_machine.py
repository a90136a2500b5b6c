import sys

import torch

import facedet_fast
from facedet_fast.profiling.machine import describe_machine


def test_a_cpu_only_torch_without_triton(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.setitem(sys.modules, "facedet_fast._cuda", None)
    machine = describe_machine()
    assert [name for name, it in machine.backends.items() if it.available] == ["cpu", "reference"]
    assert "without CUDA; Triton is not installed" in machine.backends["triton"].detail
    assert "nvcc" in machine.backends["cuda"].detail
    assert machine.precisions["float16"] == machine.backends["triton"]


def test_a_hidden_gpu_is_explained(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "CUDA_VISIBLE_DEVICES=''" in describe_machine().backends["triton"].detail


def test_it_agrees_with_the_detector_on_each_instruction_set(run_cpu):
    machine = describe_machine()
    assert machine.instruction_sets[facedet_fast.get_instruction_set()].detail == "in use"
    available = [name for name, it in machine.instruction_sets.items() if it.available]
    assert available == facedet_fast.instruction_sets()
    assert machine.precisions["int8"].available == (facedet_fast.Detector().precision == "int8")
