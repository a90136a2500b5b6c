"""A whole training run, from photographs to a weights file."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from facedet_fast.detector.networks import ARCHITECTURES
from facedet_fast.detector.weights import save_weights
from facedet_fast.training.allocator import keep_freed_memory
from facedet_fast.training.datasets import Photograph
from facedet_fast.training.loop import Round, fit
from facedet_fast.training.scenes import Scene
from facedet_fast.training.window_task import WindowTask


def train(
    training: Sequence[Photograph],
    validation: Sequence[Photograph],
    out: Path,
    *,
    rounds: int,
    steps: int,
    seed: int,
) -> Iterator[tuple[Round, bool]]:
    """Train a window network, yielding each round and whether it was saved.

    `out` always holds the round that has validated best so far.
    """
    keep_freed_memory()
    torch.manual_seed(seed)
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        task = WindowTask(list(pool.map(Scene, training)), list(pool.map(Scene, validation)))
    network = ARCHITECTURES[task.architecture]()
    best = -math.inf
    for result in fit(network, task, rounds, steps):
        is_best = result.validation >= best
        if is_best:
            best = result.validation
            save_weights(network, task.architecture, out)
        yield result, is_best
