"""From 12,005 forward passes to one: each method's cost, what it gains by, and how it grows."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from PIL import Image
from torch import nn

from facedet_fast.detector import Detector
from facedet_fast.ops.iou import box_iou
from facedet_fast.profiling.detector_time import default_flops
from facedet_fast.profiling.memory import peak_bytes
from facedet_fast.profiling.timing import Work, fastest, fastest_when_warm
from facedet_fast.profiling.window_cost import (
    BATCHED,
    DEMO_SCALES,
    DEMO_SIDE,
    ONE_AT_A_TIME,
    Gains,
    compare_methods,
    demo_levels,
    score_levels,
    scorers,
    split_gain,
)
from facedet_fast.windows.geometry import window_count
from facedet_fast.windows.networks import STRIDE, WINDOW

SINGLE_STAGE = "single stage"
SIDES, STRIDES = (56, 112, 224, 448, 896), (1, 2, 4, 8, 16, 32)
# Beyond this, the methods that crop every window take seconds and gigabytes.
MOST_CROPPED_WINDOWS = 12_005

Curves = dict[str, list[tuple[int, float]]]  # by method, (size, seconds)


@dataclass(frozen=True)
class Method:
    """The speed-up over one window at a time is the product of the three gains."""

    name: str
    forward_passes: int
    flops: int
    seconds: float
    peak_bytes: int | None
    largest_difference: float | None  # from the logits of one window at a time
    speedup: float
    gain_from_fewer_calls: float
    gain_from_less_arithmetic: float
    gain_from_faster_kernels: float


@dataclass(frozen=True)
class Pass:
    """Every method on one set of scales."""

    scales: str
    windows: int
    methods: list[Method]


@dataclass(frozen=True)
class Agreement:
    """The single-stage network has other scores, so it is compared by the faces that it finds."""

    window_faces: int
    single_stage_faces: int
    in_common: int  # the window model's faces with a single-stage box at an IoU of 0.5 or more


def compare_passes(
    network: nn.Module, picture: Image.Image, device: torch.device, min_seconds: float
) -> list[Pass]:
    """Score the demo's windows with `network` by each method, and run the single-stage model."""
    # The levels are scored in turn, so the largest alone sets the peak.
    works = _works(network, picture, DEMO_SIDE, STRIDE, Detector(device=device), device)
    memory = dict(zip(works, peak_bytes(list(works.values()), device), strict=True))
    single_stage = (
        *(SINGLE_STAGE, 1, default_flops(DEMO_SIDE, DEMO_SIDE)),
        *(fastest_when_warm(works[SINGLE_STAGE], min_seconds, device), None),
    )
    passes = []
    for name, scales in DEMO_SCALES.items():
        levels = [level.to(device) for level in demo_levels(picture, scales)]
        costs = loop, batched, _ = compare_methods(network, levels, min_seconds)
        rows = [
            (c.method, c.forward_passes, c.flops, c.seconds, c.largest_difference) for c in costs
        ]
        methods = []
        for method, forward_passes, flops, seconds, difference in [*rows, single_stage]:
            measured = forward_passes, flops, seconds, memory[method], difference
            is_loop = method == loop.method
            gains = Gains(1.0, 1.0, 1.0) if is_loop else split_gain(loop, batched, flops, seconds)
            methods.append(Method(method, *measured, loop.seconds / seconds, *gains))
        passes.append(Pass(name, loop.windows, methods))
    return passes


def growth(
    network: nn.Module, picture: Image.Image, device: torch.device, min_seconds: float
) -> dict[str, Curves]:
    """Time one scale against the image's "side" at stride 4, and against "stride" at 224x224."""
    sweeps = {
        "side": {side: (side, STRIDE) for side in SIDES},
        "stride": {stride: (DEMO_SIDE, stride) for stride in STRIDES},
    }
    detector = Detector(device=device)
    curves: dict[str, Curves] = {name: {} for name in sweeps}
    for name, cases in sweeps.items():
        for size, (side, stride) in cases.items():
            windows = window_count(side, side, WINDOW, stride)
            works = _works(network, picture, side, stride, detector, device)
            # The slow loop runs once, and last: the batches have then paged its memory in.
            for method, work in reversed(works.items()):
                if method in (ONE_AT_A_TIME, BATCHED) and windows > MOST_CROPPED_WINDOWS:
                    continue
                time = fastest if method == ONE_AT_A_TIME else fastest_when_warm
                points = curves[name].setdefault(method, [])
                points.append((size, time(work, min_seconds, device)))
    return curves


def agreement(picture: Image.Image, device: torch.device) -> Agreement:
    """Compare the two shipped detectors on `picture`."""
    by_window = Detector("window", device=device)
    windows, single = (each(picture).boxes for each in (by_window, Detector(device=device)))
    return Agreement(len(windows), len(single), int((box_iou(windows, single) >= 0.5).any(1).sum()))


def _works(
    network: nn.Module,
    picture: Image.Image,
    side: int,
    stride: int,
    detector: Detector,
    device: torch.device,
) -> dict[str, Work]:
    """Each method on one scale."""
    levels = [level.to(device) for level in demo_levels(picture, [1.0], side)]
    works: dict[str, Work] = {
        method: partial(score_levels, scorer, levels)
        for method, scorer in scorers(network, stride).items()
    }
    return works | {SINGLE_STAGE: partial(detector, np.array(picture.resize((side, side))))}
