"""The 12,005 figure: what it costs to score every window, with and without shared features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor, nn

from facedet_fast.profiling.timing import fastest
from facedet_fast.reference import window_scores
from facedet_fast.windows.geometry import multiply_adds
from facedet_fast.windows.networks import STRIDE, WINDOW
from facedet_fast.windows.octaves import to_tensor
from facedet_fast.windows.pyramid import rescale
from facedet_fast.windows.sharing import SharedFeatures, share_features

DEMO_SIDE = 224
DEMO_SCALES = {
    "five full-size passes": (1.0, 1.0, 1.0, 1.0, 1.0),
    "true pyramid": (1.0, 0.8, 0.6, 0.5, 0.4),
}
ONE_AT_A_TIME, BATCHED, SHARED = "one window at a time", "batches of 256", "shared features"

Scorer = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Cost:
    """What one method spent on scoring the same windows as the others."""

    method: str
    windows: int
    forward_passes: int
    flops: int  # two for each multiply-add
    seconds: float
    speedup: float  # over one window at a time
    largest_difference: float  # from its outputs, before the sigmoid


class Gains(NamedTuple):
    """The factors whose product is a method's speed-up over one window at a time."""

    fewer_calls: float
    less_arithmetic: float
    faster_kernels: float


def split_gain(loop: Cost, batched: Cost, flops: int, seconds: float) -> Gains:
    """Split the gain of a method that takes `seconds` for `flops`, and makes few calls.

    Batches do the loop's arithmetic in torch's kernels, so they gain only by their calls.
    """
    arithmetic = loop.flops / flops
    return Gains(batched.speedup, arithmetic, batched.seconds / seconds / arithmetic)


def demo_levels(
    picture: Image.Image, scales: Sequence[float], side: int = DEMO_SIDE
) -> list[Tensor]:
    """Return `picture` as the demo's square input [1,3,side,side], at each of `scales`."""
    image = to_tensor(picture.resize((side, side))).contiguous()[None]
    return [rescale(image, scale) for scale in scales]


def scorers(classifier: nn.Module, stride: int = STRIDE) -> dict[str, Scorer]:
    """Return the three methods, each [B,C,H,W] -> [B,outputs,rows,cols]."""
    loop = partial(window_scores, classifier, window=WINDOW, stride=stride)
    return {
        ONE_AT_A_TIME: partial(loop, batch_size=1),
        BATCHED: partial(loop, batch_size=256),
        SHARED: share_features(classifier, WINDOW, stride),
    }


@torch.no_grad()
def score_levels(scorer: Scorer, levels: Sequence[Tensor]) -> Tensor:
    """Return the outputs for every window of every level: [windows, outputs]."""
    return torch.cat([scorer(level)[0].flatten(1) for level in levels], dim=1).T


def compare_methods(
    classifier: nn.Module, levels: Sequence[Tensor], min_seconds: float = 1.0
) -> list[Cost]:
    """Score every window of `levels` by each method, starting with one window at a time.

    Each method runs once to be counted and checked, and then for at least `min_seconds`. Its time
    is that of its fastest run.
    """
    costs: list[Cost] = []
    for method, scorer in scorers(classifier).items():
        if isinstance(scorer, SharedFeatures):
            outputs, passes = _count_shared(scorer, levels)
        else:
            outputs, passes = _count_windows(scorer, levels, classifier)
        seconds = fastest(partial(score_levels, scorer, levels), min_seconds, levels[0].device)
        if method == ONE_AT_A_TIME:
            loop_outputs, loop_seconds = outputs, seconds
        costs.append(
            Cost(
                method,
                windows=len(outputs),
                forward_passes=len(passes),
                flops=2 * sum(passes),
                seconds=seconds,
                speedup=loop_seconds / seconds,
                largest_difference=(outputs - loop_outputs).abs().max().item(),
            )
        )
    return costs


def _count_windows(
    scorer: Scorer, levels: Sequence[Tensor], classifier: nn.Module
) -> tuple[Tensor, list[int]]:
    """Return the outputs, and the multiply-adds of each call that `classifier` received."""
    per_window = multiply_adds(classifier, (1, levels[0].shape[1], WINDOW, WINDOW))
    passes: list[int] = []
    with classifier.register_forward_pre_hook(
        lambda _, inputs: passes.append(len(inputs[0]) * per_window)
    ):
        return score_levels(scorer, levels), passes


def _count_shared(shared: SharedFeatures, levels: Sequence[Tensor]) -> tuple[Tensor, list[int]]:
    """Return the outputs, and the multiply-adds of each call that `shared` received."""
    passes: list[int] = []

    def counted(level: Tensor) -> Tensor:
        passes.append(shared.multiply_adds(*level.shape[2:]))
        return shared(level)

    return score_levels(counted, levels), passes
