"""Spreads photographs over threads, so that one is decoded while another is searched."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import partial

from facedet_fast.ops.runtime import get_num_threads

# Each holds a decoded photograph. Further threads go to the kernels instead.
_MOST_WORKERS = 8
# The most that a GPU's batch holds: 54 images of 640x480. A larger image goes alone.
BATCH_PIXELS = 1 << 24


class _Worker(threading.local):
    threads = 0  # its share, or 0 on a thread that is no worker

    def take_share(self, threads: int) -> None:
        self.threads = threads


_worker = _Worker()


def kernel_threads() -> int:
    """The threads that one detection may use: inside `map_in_order`, its worker's share."""
    return _worker.threads or get_num_threads()


def map_in_order[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item]
) -> Generator[Result, None, None]:
    """Yield `work` of each item. Workers run only a few items ahead of the reader."""
    workers = min(kernel_threads(), len(items), _MOST_WORKERS)
    if workers < 2:
        yield from map(work, items)
    else:
        yield from _map_on_workers(work, items, workers, ahead=4 * workers)


def map_while_reading[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item]
) -> Generator[Result, None, None]:
    """As `map_in_order`, for items that take time to come. The caller's thread reads them."""
    workers = min(kernel_threads(), _MOST_WORKERS)
    return _map_on_workers(work, items, workers, ahead=2 * workers)


def handfuls[Item](
    items: Iterable[Item], size_of: Callable[[Item], float], limit: float
) -> Iterator[list[Item]]:
    """Cut the items into runs whose sizes add up to at most `limit`, or of one item."""
    held: list[Item] = []
    total = 0.0
    for item in items:
        size = size_of(item)
        if held and total + size > limit:
            yield held
            held, total = [], 0
        held.append(item)
        total += size
    if held:
        yield held


class UntilError[Item]:
    """Items that end where they would raise, so that work on the earlier ones can be finished."""

    def __init__(self, items: Iterable[Item]) -> None:
        self._items = items
        self._error: Exception | None = None

    def __iter__(self) -> Iterator[Item]:
        try:
            yield from self._items
        except Exception as error:
            self._error = error

    def raise_error(self) -> None:
        if self._error is not None:
            raise self._error


def _map_on_workers[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], workers: int, ahead: int
) -> Generator[Result, None, None]:
    from concurrent.futures import Future, ThreadPoolExecutor  # takes 5 ms to import

    share = kernel_threads() // workers
    pool = ThreadPoolExecutor(workers, initializer=partial(_worker.take_share, share))
    pending: deque[Future[Result]] = deque()
    readable = UntilError(items)
    try:
        for item in readable:
            pending.append(pool.submit(work, item))
            while pending and (len(pending) > ahead or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
        readable.raise_error()
    finally:
        pool.shutdown(cancel_futures=True)
