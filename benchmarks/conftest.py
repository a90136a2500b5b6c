from pathlib import Path

import pytest
import torch

from facedet_fast.allocator import keep_freed_memory


def pytest_addoption(parser):
    parser.addoption("--threads", type=int, help="for torch, and so for facedet_fast")
    parser.addoption("--compile", action="store_true", help="also time torch.compile")
    parser.addoption("--yunet", type=Path, help="the folder of YuNet's ONNX files")


@pytest.fixture(scope="session", autouse=True)
def _fair_conditions(request):
    keep_freed_memory()  # so that no ratio is the allocator's
    if threads := request.config.getoption("--threads", None):
        torch.set_num_threads(threads)


@pytest.fixture
def time_calls(benchmark, request):
    """Times a function on each of `inputs` in turn, so that no branch predictor learns one."""

    conditions = ""
    if threads := request.config.getoption("--threads", None):
        conditions += f", threads={threads}"

    def run(group, implementation, function, inputs, **details):
        def call_each():
            for arguments in inputs:
                function(*arguments)

        benchmark.group = group
        benchmark.extra_info.update(
            implementation=implementation, calls=len(inputs), conditions=conditions, **details
        )
        benchmark(call_each)

    return run
