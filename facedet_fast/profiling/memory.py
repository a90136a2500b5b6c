"""The most memory that a piece of work adds while it runs.

On the CPU this is resident memory, which counts the native kernels' workspaces as well as torch's
tensors. It is measured in a new process, whose allocator holds no freed memory to reuse unseen.
"""

import ctypes
import json
import os
import pickle
import platform
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from facedet_fast.ops.runtime import get_instruction_set, get_num_threads
from facedet_fast.profiling.timing import CPU, Work

_RESET_PEAK = Path("/proc/self/clear_refs")
# glibc then returns blocks to the system as they are freed.
_GIVE_BACK = {"MALLOC_MMAP_THRESHOLD_": "65536", "MALLOC_TRIM_THRESHOLD_": "65536"}


def peak_bytes(works: Sequence[Work], device: torch.device = CPU) -> list[int | None]:
    """Return each work's peak, or None if this system cannot tell. On the CPU they are pickled."""
    if device != CPU:
        return [_allocated_on_gpu(work, device) for work in works]
    if platform.libc_ver()[0] != "glibc" or not os.access(_RESET_PEAK, os.W_OK):
        return [None] * len(works)
    settings = {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "OMP_NUM_THREADS": str(get_num_threads()),
        "FACEDET_FAST_ISA": get_instruction_set(),
        "MALLOC_TOP_PAD_": "0",
    }
    child = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=pickle.dumps(works),
        env=os.environ | _GIVE_BACK | settings,
        capture_output=True,
    )
    if child.returncode:
        cause = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise OSError(f"could not measure memory: {cause or f'exit status {child.returncode}'}")
    return json.loads(child.stdout.splitlines()[-1])


def _allocated_on_gpu(work: Work, device: torch.device) -> int:
    """Not warmed up first: the detector allocates its workspace once."""
    before = torch.cuda.memory_allocated(device)
    torch.cuda.reset_peak_memory_stats(device)
    work()
    return torch.cuda.max_memory_allocated(device) - before


def _resident(work: Work) -> int:
    # The first run pages the code in. The kernels' workspaces are freed when its thread ends.
    _in_new_thread(work)
    ctypes.CDLL(None).malloc_trim(0)
    _RESET_PEAK.write_text("5")
    before = _status_bytes("VmRSS")
    _in_new_thread(work)
    return max(_status_bytes("VmHWM") - before, 0)


def _in_new_thread(work: Work) -> None:
    with ThreadPoolExecutor(1) as pool:
        pool.submit(work).result()
    time.sleep(0.05)  # the thread and its OpenMP workers free their memory after being joined


def _status_bytes(field: str) -> int:
    (kilobytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kilobytes)


if __name__ == "__main__":
    print(json.dumps([_resident(work) for work in pickle.load(sys.stdin.buffer)]))
