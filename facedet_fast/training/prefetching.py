"""Making batches ahead of a GPU, so that it does not wait for the processor."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import torch
from torch import Tensor

_BATCHES_AHEAD = 16  # not the number of threads, on which no result may depend

Job = Callable[[], Sequence[Tensor]]


def prefetched(jobs: Iterable[Job], device: torch.device) -> Iterator[Sequence[Tensor]]:
    """Return each job's tensors on `device`, in order.

    The caller must have waited for its work on some tensors before it lets them go.
    """
    if device.type == "cpu":  # the step has a use for every core
        yield from (job() for job in jobs)
        return
    stream = torch.cuda.Stream(device)

    def run(job: Job) -> list[Tensor]:
        tensors = job()
        with torch.cuda.stream(stream):
            moved = [tensor.pin_memory().to(device, non_blocking=True) for tensor in tensors]
        stream.synchronize()
        return moved

    yield from ahead(run, jobs, threads=max(torch.get_num_threads() - 2, 1))


def ahead(
    run: Callable[[Job], Sequence[Tensor]], jobs: Iterable[Job], threads: int
) -> Iterator[Sequence[Tensor]]:
    """As `map`, on threads, taking each job a fixed number of results before its own."""
    pending: deque[Future] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for job in jobs:
            pending.append(pool.submit(run, job))
            if len(pending) > _BATCHES_AHEAD:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
