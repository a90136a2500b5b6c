"""Spreads photographs over threads, so that one is decoded while another is searched."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

from facedet_fast.ops.runtime import get_num_threads

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each holds a decoded photograph. Further threads go to the kernels instead.
_MOST_WORKERS = 8

_worker = threading.local()


def kernel_threads() -> int:
    """The threads that one detection may use: inside `map_in_order`, its worker's share."""
    return getattr(_worker, "threads", 0) or get_num_threads()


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

    share = _worker, "threads", threads // workers
    pool = ThreadPoolExecutor(workers, initializer=setattr, initargs=share)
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
