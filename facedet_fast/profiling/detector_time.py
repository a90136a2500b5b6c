"""Where the default detector's time goes on one photograph: by stage, and by layer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from facedet_fast import _core
from facedet_fast.detector import Detector
from facedet_fast.detector.cpu_runner import CpuRunner
from facedet_fast.detector.plan import Plan
from facedet_fast.detector.pyramid import Pyramid, pyramid_for
from facedet_fast.detector.weights import read_weights
from facedet_fast.images import load_image, load_pixels
from facedet_fast.ops.runtime import get_num_threads
from facedet_fast.profiling.layer_costs import LayerCost, count_layers
from facedet_fast.profiling.timing import CPU, fastest, fastest_when_warm

_STEP = 1.0  # of the first level, at the default `min_face`


@dataclass(frozen=True)
class DetectorTime:
    precision: str
    faces: int
    levels: list[tuple[int, int]]  # width and height
    seconds: float  # of one call on decoded pixels
    stages: dict[str, float]  # seconds, each timed alone; the first two come before that call
    layers: list[LayerCost]


def default_plan() -> Plan:
    return Plan.of_weights(read_weights())


def pyramid_of(plan: Plan, height: int, width: int) -> Pyramid:
    return pyramid_for(height, width, _STEP, tuple(plan.grids[name] for name in plan.heads))


def time_detector(source: Path | bytes, device: torch.device, min_seconds: float) -> DetectorTime:
    """Time `Detector(device=device)` on an image file or its bytes."""
    detector, plan, picture = Detector(device=device), default_plan(), load_image(source)
    pixels = load_pixels(picture)
    pyramid = pyramid_of(plan, picture.height, picture.width)
    heads, network_stages, layer_seconds = (
        _on_cpu(plan, pixels, min_seconds)
        if device == CPU
        else _on_gpu(plan, pixels, min_seconds, device)
    )
    to_faces = partial(_core.find_faces, heads, pyramid.geometry, *picture.size, detector.threshold)
    counted = count_layers(plan, pyramid.levels, detector.precision)
    return DetectorTime(
        detector.precision,
        faces=len(detector(pixels)),
        levels=[(level.columns, level.rows) for level in pyramid.levels],
        seconds=fastest_when_warm(partial(detector, pixels), min_seconds, device),
        stages={
            "decode the file": fastest(partial(load_image, source), min_seconds),
            "copy out the pixels": fastest(partial(load_pixels, picture), min_seconds),
            **network_stages,
            "threshold, decode boxes and NMS": fastest(to_faces, min_seconds),
        },
        layers=[replace(cost, seconds=s) for cost, s in zip(counted, layer_seconds, strict=True)],
    )


_Timed = tuple[list[np.ndarray], dict[str, float], Sequence[float]]  # heads, stages and layers


def _on_cpu(plan: Plan, pixels: np.ndarray, min_seconds: float) -> _Timed:
    runner, arguments = CpuRunner(plan, "auto"), (pixels, _STEP, get_num_threads())
    heads, passes = runner.heads(*arguments), []
    fastest(lambda: passes.append(runner.seconds(*arguments)), min_seconds)
    *layers, resizing = min(passes, key=sum)
    return heads, {"resize": resizing, "network": sum(layers)}, layers


def _on_gpu(plan: Plan, pixels: np.ndarray, min_seconds: float, device: torch.device) -> _Timed:
    from facedet_fast.detector.gpu_runner import GpuRunner  # these need Triton
    from facedet_fast.profiling.gpu_layers import time_layers

    runner = GpuRunner(plan, "auto", device)
    prepare = partial(runner.prepare, pixels, False, lambda height, width: _STEP)
    prepared = prepare()
    run = partial(runner.heads, [prepared])
    stages = {
        "pack the pixels": fastest(prepare, min_seconds),
        "upload, resize, network and download": fastest_when_warm(run, min_seconds, device),
    }
    layers = time_layers(plan, prepared.pyramid.levels, runner.precision, device)
    return [head[0] for head in run()], stages, layers
