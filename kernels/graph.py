"""Turns a repeated sequence of launches into one CUDA graph."""

import gc
import sys
import threading
from collections.abc import Callable

import torch

Work = Callable[[], object]


class CudaGraphRunner:
    """Launches `work` the first time, and replays a graph of it from the second time on.

    `work` must launch the same kernels on the same tensors every time, and neither allocate nor
    wait. Its first run compiles and loads the kernels, which cannot be done during a capture.

    During a capture, another thread's CUDA `rand`, dropout or `synchronize` raises. So while the
    process has another Python thread, `work` goes on being launched. Replays are safe with threads.
    """

    def __init__(self, work: Work, device: torch.device) -> None:
        self._work, self._device = work, device  # a graph does not keep its tensors alive
        self._warm = False
        self._replay: Work | None = None

    def __call__(self) -> None:
        if self._warm and not self._replay and _is_only_thread():
            interpreted = self._device.type == "cpu"
            self._replay = self._work if interpreted else capture(self._work, self._device)
        (self._replay or self._work)()
        self._warm = True


def side_by_side(main: Work, beside: Work, device: torch.device) -> None:
    """Do two pieces of work that share no memory that either writes.

    In a graph they become branches. Outside one the host is the slower party, so they take turns.
    """
    if device.type == "cpu" or not torch.cuda.is_current_stream_capturing():
        main()
        beside()
        return
    # The lesser work goes first where they compete, or it would be left to run alone at the end.
    own, side = torch.cuda.current_stream(device), torch.cuda.Stream(device, priority=-1)
    side.wait_stream(own)
    try:
        main()
        with torch.cuda.stream(side):
            beside()
    finally:
        own.wait_stream(side)


def _is_only_thread() -> bool:
    # `threading` misses threads that it did not start, and the frames miss one that is starting.
    return threading.active_count() == len(sys._current_frames()) == 1


def capture(work: Work, device: torch.device) -> Work:
    """Record `work` without running it. The result runs it on the stream that is current then.

    This is not `torch.cuda.graph`, which waits for the whole device and empties torch's caches.
    """
    with torch.cuda.stream(torch.cuda.Stream(device)):
        graph = torch.cuda.CUDAGraph()
        collecting = gc.isenabled()
        gc.disable()  # to destroy some dead graph now would invalidate this one
        try:
            # In the default mode, an allocation or a copy in a native thread would too.
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                work()
            finally:
                graph.capture_end()
        finally:
            if collecting:
                gc.enable()
    return graph.replay
