import pytest
import torch

from facedet_fast.ops.backends.gpu import kernel_module

pytest.importorskip("triton")  # it has wheels only for Linux


@pytest.fixture
def device():
    """Where Triton's kernels run: the interpreter takes CPU tensors."""
    return "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture
def gpu():
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture
def compiled():
    if kernel_module("launch").INTERPRETED:
        pytest.skip("needs a GPU, or an emulator of compiled code")


@pytest.fixture
def launched(monkeypatch):
    """The names of the kernels launched so far."""
    launch = kernel_module("launch")
    names, call = [], launch.Launch.__call__

    def note(bound, *tensors, **counts):
        names.append(bound.kernel.fn.__name__)
        call(bound, *tensors, **counts)

    monkeypatch.setattr(launch.Launch, "__call__", note)
    return names


@pytest.fixture
def cuda_module(gpu):
    pytest.importorskip("facedet_fast._cuda")
