"""The shared workloads, as the GPU benchmarks take them."""

import torch

from facedet_fast.profiling.workloads import LAYERS, make_boxes

# Each layer is a compilation for every precision and format, so these stand for the rest.
_CHOSEN = (
    "resnet-stem",
    "resnet-3x3-64",
    "resnet-3x3-256",
    "resnet-3x3-strided",
    "resnet-1x1-expand",
    "mobilenet-1x1-24",
    "mobilenet-depthwise",
)
LARGE_LAYERS = {f"{name} x 64": LAYERS[name]._replace(batch=64) for name in _CHOSEN}
SMALL_LAYERS = {name: LAYERS[name] for name in (*_CHOSEN, "demo-one-window", "demo-256-windows")}


def detections(layout, count, device, seed):
    return tuple(torch.from_numpy(array).to(device) for array in make_boxes(layout, count, seed))
