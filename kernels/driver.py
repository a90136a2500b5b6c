"""The CUDA driver's calls that build a graph node by node. torch can only capture one."""

import ctypes
import functools
import weakref
from collections.abc import Sequence
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_ulonglong, c_void_p
from typing import Any, NamedTuple


class KernelNode(NamedTuple):
    function: int  # a CUfunction
    programs: int
    threads: int
    shared_bytes: int
    parameters: list[Any]  # ctypes values
    after: tuple[int, ...]  # the positions of the earlier nodes that it waits for
    owners: object  # of the function and the memory, which the driver does not keep alive


class _KernelNodeParams(ctypes.Structure):
    """CUDA_KERNEL_NODE_PARAMS_v1"""

    _fields_ = (
        ("function", c_void_p),
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("parameters", POINTER(c_void_p)),
        ("extra", c_void_p),
    )


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), name)(*arguments):
        text = c_char_p()
        _library().cuGetErrorString(status, byref(text))
        raise RuntimeError(f"CUDA error {status} in {name}: {(text.value or b'').decode()}")


@functools.cache
def _context_of(index: int) -> c_void_p:
    """The one that torch and Triton use. A new thread has none until it is given one."""
    device, context = c_int(), c_void_p()
    _call("cuDeviceGet", byref(device), index)
    _call("cuDevicePrimaryCtxRetain", byref(context), device)
    return context


class ExecutableGraph:
    def __init__(self, nodes: Sequence[KernelNode], device_index: int) -> None:
        self._nodes = nodes
        self._context, self._handle, graph = _context_of(device_index), c_void_p(), c_void_p()
        _call("cuCtxPushCurrent_v2", self._context)
        try:
            _call("cuGraphCreate", byref(graph), 0)
            added: list[c_void_p] = []
            for node in nodes:
                added.append(_add(graph, node, [added[nth] for nth in node.after]))
            _call("cuGraphInstantiateWithFlags", byref(self._handle), graph, c_ulonglong(0))
        finally:
            _library().cuGraphDestroy(graph)
            _call("cuCtxPopCurrent_v2", byref(c_void_p()))
        weakref.finalize(self, _library().cuGraphExecDestroy, self._handle).atexit = False

    def launch(self, stream: int) -> None:
        _call("cuCtxPushCurrent_v2", self._context)
        try:
            _call("cuGraphLaunch", self._handle, c_void_p(stream))
        finally:
            _call("cuCtxPopCurrent_v2", byref(c_void_p()))


def _add(graph: c_void_p, node: KernelNode, after: list[c_void_p]) -> c_void_p:
    """The driver copies the parameters' values."""
    pointers = (c_void_p * len(node.parameters))(*map(ctypes.addressof, node.parameters))
    grid, block = (node.programs, 1, 1), (node.threads, 1, 1)
    fields = _KernelNodeParams(node.function, grid, block, node.shared_bytes, pointers, None)
    handle, earlier = c_void_p(), (c_void_p * len(after))(*after) if after else None
    _call(
        "cuGraphAddKernelNode", byref(handle), graph, earlier, c_size_t(len(after)), byref(fields)
    )
    return handle
