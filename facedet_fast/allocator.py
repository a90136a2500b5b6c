"""Keeps freed memory in the process, so that each step does not fault its tensors in again."""

import ctypes
import platform

# From glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
_INT_MAX = 2**31 - 1


def keep_freed_memory() -> None:
    """Stop glibc returning large blocks to the system, for the rest of the process's life."""
    if platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_THRESHOLD, _INT_MAX)
    mallopt(_M_TRIM_THRESHOLD, _INT_MAX)
    mallopt(_M_TOP_PAD, 256 << 20)
