"""Threads, and data-parallel training under torchrun, where each process draws its own batches."""

import atexit
import os

import numba
import torch
import torch.distributed as dist
from torch import nn


def worker_rank() -> int:
    """Return this process's number. Number 0 validates, prints and writes the files."""
    return int(os.environ["RANK"]) if is_launched() else 0


def worker_device(device: torch.device) -> torch.device:
    """Return this process's own GPU, where torchrun started several for "cuda"."""
    if is_launched() and device.type == "cuda" and device.index is None:
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    return device


def with_shared_gradients(network: nn.Module) -> nn.Module:
    """Return `network`, wrapped to average its gradients over torchrun's processes."""
    if not dist.is_initialized():
        dist.init_process_group("nccl" if next(network.parameters()).is_cuda else "gloo")
        atexit.register(dist.destroy_process_group)
    return nn.parallel.DistributedDataParallel(network)


def give_numba_torchs_threads() -> None:
    """Run numba's parallel loops on as many threads as torch's ops."""
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != threads:  # on starting, numba resets the OpenMP that they share
        torch.set_num_threads(threads)


def is_launched() -> bool:
    """Whether torchrun started this process."""
    return dist.is_available() and dist.is_torchelastic_launched()
