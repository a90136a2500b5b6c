"""Which photographs are in memory at each step, so that memory does not grow with the data."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch

from facedet_fast.datasets import Photograph
from facedet_fast.training.scenes import Scene

# With torch and a step's tensors, a process then stays under 8 GB.
BUDGET_BYTES = 5_500_000_000
# At most this much is decoded for each step: half a megapixel, or about 5 ms.
_TURNOVER_BYTES = 2_000_000
_STEPS_BETWEEN_MOVES = 50
_BYTES_FOR_A_THREAD = 1_250_000_000


class DataSet(NamedTuple):
    """Photographs to learn from, and their share of the samples."""

    photographs: Sequence[Photograph]
    share: float = 1.0


class WorkingSet:
    """The scenes of some data sets, of which at most `budget` bytes are decoded at a time.

    Each data set is shuffled into a ring, and a span of the ring is in memory. The span moves on
    with the step's number alone, so a resumed run sees what an unbroken one does.
    """

    def __init__(
        self, data_sets: Sequence[DataSet], step: int = 0, budget: int = BUDGET_BYTES
    ) -> None:
        self.scenes = read_scenes([one for part in data_sets for one in part.photographs], budget)
        self._threads = _decoding_threads(budget)
        self.shares = np.array([part.share for part in data_sets], float)
        self.shares /= self.shares.sum()
        counts = [len(part.photographs) for part in data_sets]
        self.data_set_of = np.repeat(np.arange(len(counts)), counts)
        self.resident = np.zeros(len(self.scenes), bool)

        sizes = np.array([scene.nbytes for scene in self.scenes])
        self._totals = np.bincount(self.data_set_of, sizes, len(counts))
        self._spans = _divide(budget, self.shares, self._totals)
        self._starts = np.zeros(len(sizes))
        for nth in range(len(counts)):
            ring = np.random.default_rng(0).permutation(np.flatnonzero(self.data_set_of == nth))
            self._starts[ring] = sizes[ring].cumsum() - sizes[ring]
        self._ends = self._starts + sizes
        self.move_to(step)

    def stays(self, steps: range) -> list[range]:
        """Split `steps` into spans within which the working set does not move."""
        if (self._spans >= self._totals).all():
            return [steps]
        moves = [step for step in steps[1:] if step % _STEPS_BETWEEN_MOVES == 0]
        return [range(*span) for span in pairwise([steps.start, *moves, steps.stop])]

    def move_to(self, step: int) -> bool:
        """Decode the scenes of that step and release the others. Return whether any changed."""
        # The less of a data set is left out, the less hurry there is to bring it in.
        speeds = _TURNOVER_BYTES * self.shares * (1 - self._spans / self._totals)
        offsets = speeds * (step - step % _STEPS_BETWEEN_MOVES) % self._totals
        offset, total, span = (a[self.data_set_of] for a in (offsets, self._totals, self._spans))
        holds_offset = (self._starts <= offset) & (offset < self._ends)
        resident = holds_offset | ((self._starts - offset) % total < span)
        if np.array_equal(resident, self.resident):
            return False
        self.resident = resident
        for index in np.flatnonzero(~resident):
            self.scenes[index].release()
        missing = [self.scenes[i] for i in np.flatnonzero(resident) if not self.scenes[i].is_loaded]
        with ThreadPoolExecutor(self._threads) as pool:
            list(pool.map(Scene.load, missing))
        return True


def read_scenes(photographs: Sequence[Photograph], budget: int = 0) -> list[Scene]:
    """Decode every photograph, so that a bad one stops a run at once. Keep `budget` bytes."""
    scenes: list[Scene] = []
    threads = _decoding_threads(budget)
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(photographs), 2 * threads):
            for scene in pool.map(Scene, photographs[start : start + 2 * threads]):
                budget -= scene.nbytes
                if budget < 0:
                    scene.release()
                scenes.append(scene)
    return scenes


def _decoding_threads(budget: int) -> int:
    """Few beside the memory allowed, as each may hold a camera's whole photograph."""
    return min(torch.get_num_threads(), max(budget // _BYTES_FOR_A_THREAD, 4))


def _divide(budget: float, shares: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Split `budget` by `shares`. What a small data set does not need goes to the others."""
    spans, share_left = np.zeros(len(shares)), shares.sum()
    for nth in np.argsort(totals / shares):
        spans[nth] = min(totals[nth], budget * shares[nth] / share_left)
        budget, share_left = budget - spans[nth], share_left - shares[nth]
    return spans
