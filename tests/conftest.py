import os
from dataclasses import dataclass

import pytest
import torch
from hypothesis import HealthCheck, settings

import facedet_fast
from facedet_fast.ops.backends.gpu import kernel_module

HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is first imported

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@dataclass
class Runner:
    """Runs an op on one backend. Tensors go in from the CPU, and come back to it."""

    backend: str
    device: str = "cpu"

    @property
    def interpreted(self):
        return self.backend == "triton" and self.device == "cpu"

    @property
    def compiled(self):
        return self.backend != "reference" and not self.interpreted

    def examples(self, many, few):
        """Triton interprets slowly, and on a GPU compiles a kernel for each new layer."""
        return many if self.backend == "cpu" else few

    def __call__(self, op, *args, **kwargs):
        def moved(value):
            return value.to(self.device) if torch.is_tensor(value) else value

        kwargs = {name: moved(value) for name, value in kwargs.items()}
        result = op(*map(moved, args), **kwargs, backend=self.backend)
        return tuple(part.cpu() for part in result) if isinstance(result, tuple) else result.cpu()

    def skip_unless_supported(self, dtype):
        # An emulator of compiled code takes CPU tensors too, and has bfloat16.
        if dtype == torch.bfloat16 and self.interpreted and kernel_module("launch").INTERPRETED:
            pytest.skip("Triton's interpreter has no bfloat16 arithmetic")


def _runner(name, monkeypatch):
    if name in facedet_fast.instruction_sets():
        before = facedet_fast.get_instruction_set()
        facedet_fast.set_instruction_set(name)
        yield Runner("cpu")
        facedet_fast.set_instruction_set(before)
        return
    if name == "triton":
        pytest.importorskip("triton")
    if name == "cuda":
        pytest.importorskip("facedet_fast._cuda")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    yield Runner(name, "cuda" if HAS_GPU and name != "reference" else "cpu")


CPU = facedet_fast.instruction_sets()


@pytest.fixture(params=CPU)
def run_cpu(request, monkeypatch):
    yield from _runner(request.param, monkeypatch)


@pytest.fixture(params=[*CPU, "triton"])
def run_kernel(request, monkeypatch):
    yield from _runner(request.param, monkeypatch)


@pytest.fixture(params=[*CPU, "triton", "reference"])
def run(request, monkeypatch):
    yield from _runner(request.param, monkeypatch)


@pytest.fixture(params=[*CPU, "triton", "reference", *["cuda"] * HAS_GPU])
def run_nms(request, monkeypatch):
    yield from _runner(request.param, monkeypatch)


@pytest.fixture(autouse=True)
def _seeded_and_with_default_threads():
    torch.manual_seed(0)
    yield
    facedet_fast.set_num_threads(None)
