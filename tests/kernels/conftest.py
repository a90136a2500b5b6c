import pytest
import torch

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
def cuda_module(gpu):
    pytest.importorskip("facedet_fast._cuda")
