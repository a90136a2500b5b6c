"""Spreads photographs over threads, so that one is decoded while another is searched."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from functools import partial
from typing import TypeVar

from facedet_fast.ops.runtime import get_num_threads

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each holds a decoded photograph. Further threads go to the kernels instead.
_MOST_WORKERS = 8


class _Worker(threading.local):
    threads = 0  # its share, or 0 on a thread that is no worker

    def take_share(self, threads: int) -> None:
        self.threads = threads


_worker = _Worker()


def kernel_threads() -> int:
    """The threads that one detection may use: inside `map_in_order`, its worker's share."""
    return _worker.threads or get_num_threads()


def map_in_order(
    work: Callable[[Item], Result], items: Sequence[Item]
) -> Generator[Result, None, None]:
    """Yield `work` of each item. Workers run only a few items ahead of the reader."""
    threads = kernel_threads()
    workers = min(threads, len(items), _MOST_WORKERS)
    if workers < 2:
        yield from map(work, items)
        return
    from concurrent.futures import Future, ThreadPoolExecutor  # takes 5 ms to import

    pool = ThreadPoolExecutor(workers, initializer=partial(_worker.take_share, threads // workers))
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 4 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
