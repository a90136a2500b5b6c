"""Turns a repeated sequence of Triton launches into one CUDA graph.

The graph is built from a record of the launches. To capture a stream instead would make another
thread's CUDA `rand`, dropout or `synchronize` raise.
"""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import triton

from facedet_fast.kernels import launch
from facedet_fast.kernels.driver import ExecutableGraph, KernelNode

Work = Callable[[], object]

_SCALARS = {
    "i32": ctypes.c_int32,
    "i64": ctypes.c_int64,
    "u1": ctypes.c_bool,
    "fp32": ctypes.c_float,
}
# Triton appends pointers to scratch memory, of which these kernels use none.
_SCRATCH_POINTERS = 2


class Recording:
    """Takes the launches of one thread, in place of the GPU."""

    def __init__(self) -> None:
        self.nodes: list[KernelNode] = []
        self.last: tuple[int, ...] = ()  # the nodes that the next one must wait for

    def add(self, compiled: Any, programs: int, arguments: Sequence[Any]) -> None:
        compiled.run  # noqa: B018  # loads it
        metadata = compiled.metadata
        if metadata.global_scratch_size or metadata.profile_scratch_size:
            raise RuntimeError(f"{compiled.name} needs scratch memory, which a graph does not give")
        parameters = list(_parameters(compiled.src.signature.values(), arguments))
        parameters += [ctypes.c_void_p() for _ in range(_SCRATCH_POINTERS)]
        shape = programs, 32 * metadata.num_warps, metadata.shared
        owners = compiled, arguments
        self.nodes.append(KernelNode(compiled.function, *shape, parameters, self.last, owners))
        self.last = (len(self.nodes) - 1,)


def _parameters(kinds: Any, arguments: Sequence[Any]) -> Iterator[Any]:
    """What Triton's launcher passes: tuples are flattened, and constants left out."""
    for kind, argument in zip(kinds, arguments, strict=True):
        if isinstance(kind, tuple):
            yield from _parameters(kind, argument)
        elif kind.startswith("*"):
            yield ctypes.c_void_p(argument.data_ptr())
        elif kind != "constexpr":
            yield _SCALARS[kind](argument)


def record(work: Work) -> Recording:
    """Return the launches of `work`, without running them."""
    recording = launch.redirection.recording = Recording()
    try:
        work()
    finally:
        launch.redirection.recording = None
    return recording


def side_by_side(first: Work, second: Work) -> None:
    """Do two pieces of work, neither of which touches what the other writes.

    In a graph they become branches. Outside one the host is the slower party, so they take turns.
    """
    recording = launch.redirection.recording
    if recording is None:
        first()
        second()
        return
    fork = recording.last
    first()
    first_ends, recording.last = recording.last, fork
    second()
    recording.last = tuple(sorted({*first_ends, *recording.last}))


def capture(work: Work, device: torch.device) -> Work:
    """Record `work` without running it. The result runs it on the stream that is current then.

    `work` must start its kernels through `Launch`: any other work on the GPU would be left out.
    """
    index = torch.cuda.current_device() if device.index is None else device.index
    graph = ExecutableGraph(record(work).nodes, index)
    stream_of = triton.runtime.driver.active.get_current_stream
    return lambda: graph.launch(stream_of(index))


class CudaGraphRunner:
    """Launches `work` the first time, and a graph of it from the second time on.

    `work` must launch the same kernels on the same tensors every time. See `capture`.
    """

    def __init__(self, work: Work, device: torch.device) -> None:
        self._work, self._device = work, device
        self._warm = False
        self._replay: Work | None = None

    def __call__(self) -> None:
        if self._warm and not self._replay:
            interpreted = self._device.type == "cpu"
            self._replay = self._work if interpreted else capture(self._work, self._device)
        (self._replay or self._work)()
        self._warm = True
