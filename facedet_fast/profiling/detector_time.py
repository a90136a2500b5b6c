"""Where the default detector's time goes on one photograph: by stage, and by layer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from facedet_fast.detector import Detector
from facedet_fast.detector.cpu_runner import CpuRunner
from facedet_fast.detector.head import Decoder
from facedet_fast.detector.model import SingleStageModel
from facedet_fast.detector.pyramid import pyramid_for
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


def default_flops(height: int, width: int) -> int:
    """Count the default detector's arithmetic on an image of that size, before its refiner."""
    model = SingleStageModel.from_header(read_weights().header)
    levels = pyramid_for(model, height, width, _STEP).levels
    return sum(layer.flops for layer in count_layers(model.graph, levels, "float32"))


def time_detector(source: Path | bytes, device: torch.device, min_seconds: float) -> DetectorTime:
    """Time `Detector(device=device)` on an image file or its bytes."""
    detector, picture = Detector(device=device), load_image(source)
    _, header, tensors = read_weights()
    model, pixels = SingleStageModel.from_header(header), load_pixels(picture)
    levels = pyramid_for(model, picture.height, picture.width, _STEP).levels
    own_stages, layer_seconds = (
        _on_cpu(model, tensors, pixels, min_seconds)
        if device == CPU
        else _on_gpu(model, tensors, pixels, min_seconds, device)
    )
    winograd = device == CPU and detector.precision == "float32"
    counted = count_layers(model.graph, levels, detector.precision, winograd)
    return DetectorTime(
        detector.precision,
        faces=len(detector(pixels)),
        levels=[(level.columns, level.rows) for level in levels],
        seconds=fastest_when_warm(partial(detector, pixels), min_seconds, device),
        stages={
            "decode the file": fastest(partial(load_image, source), min_seconds),
            "copy out the pixels": fastest(partial(load_pixels, picture), min_seconds),
            **own_stages,
        },
        layers=[replace(cost, seconds=s) for cost, s in zip(counted, layer_seconds, strict=True)],
    )


_Timed = tuple[dict[str, float], Sequence[float]]  # stages and layers


def _on_cpu(
    model: SingleStageModel, tensors: dict[str, np.ndarray], pixels: np.ndarray, min_seconds: float
) -> _Timed:
    height, width, _ = pixels.shape
    levels, geometry = pyramid_for(model, height, width, _STEP)
    runner, threads = CpuRunner(model, tensors, "auto"), get_num_threads()
    network, arguments = runner.network, (pixels, levels, threads)
    heads, passes = network.outputs(*arguments), []
    fastest(lambda: passes.append(network.seconds(*arguments)), min_seconds)
    *layers, resizing = min(passes, key=sum)
    decode = Decoder(model.outputs, model.calibration).native.decode
    lowest = model.candidate_threshold(model.threshold)
    to_faces = partial(decode, heads, geometry, width, height, lowest)
    stages = {
        "resize": resizing,
        "network": sum(layers),
        "threshold, decode boxes and NMS": fastest(to_faces, min_seconds),
    }
    if model.refiner:
        candidates = runner.first_stage(pixels, _STEP, lowest, threads)
        refine = partial(runner.refine, pixels, candidates, model.threshold, threads)
        stages["refine the candidates"] = fastest(refine, min_seconds)
    return stages, layers


def _on_gpu(
    model: SingleStageModel,
    tensors: dict[str, np.ndarray],
    pixels: np.ndarray,
    min_seconds: float,
    device: torch.device,
) -> _Timed:
    from facedet_fast.detector.gpu_runner import GpuRunner  # these need Triton
    from facedet_fast.profiling.gpu_layers import time_layers

    runner = GpuRunner(model, tensors, "auto", device)
    prepare = partial(runner.start, pixels, False, lambda height, width: _STEP, model.threshold)
    prepared = prepare()
    stages = {
        "pack the pixels": fastest(prepare, min_seconds),
        "upload, resize, networks, decoding and NMS": fastest_when_warm(
            lambda: list(runner.finish([prepared])), min_seconds, device
        ),
    }
    height, width, _ = pixels.shape
    levels = pyramid_for(model, height, width, _STEP).levels
    return stages, time_layers(runner.network, levels, device)
