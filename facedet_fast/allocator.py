"""Keeps freed memory in the process, so that each step does not fault its tensors in again."""

import ctypes
import mmap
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


def use_huge_pages(size: int) -> None:
    """Ask for huge pages in the next `size` bytes of the heap. Call `keep_freed_memory` first.

    Tensors that outgrow the cache then miss the TLB far less. No memory is taken until it is used.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.valloc.restype = ctypes.c_void_p
    block = ctypes.c_void_p(libc.valloc(ctypes.c_size_t(size)))
    libc.madvise(block, ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)  # only advice: it may fail
    libc.free(block)
