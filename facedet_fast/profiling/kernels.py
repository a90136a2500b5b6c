"""Each kernel against size, beside its reference and whichever peers are installed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

import facedet_fast
from facedet_fast.profiling import peers
from facedet_fast.profiling.peers import Loader, as_given, as_tensors
from facedet_fast.profiling.timing import CPU, Work, fastest
from facedet_fast.profiling.workloads import LAYERS, make_boxes

# An implementation gets no larger input once a call takes this long: the next may take 16 times it.
SLOWEST_CALL = 0.015
_IOU_THRESHOLD, _CLASSES, _TRUE_BOXES = 0.45, 80, 50
_BOXES, _SIDES = (100, 300, 1000, 3000, 12_005, 30_000, 100_000), (7, 14, 28, 56, 112, 224)


class Kernel(NamedTuple):
    size_means: str
    sizes: Sequence[int]
    inputs: Callable[[int], list[tuple]]  # the arguments of each of several calls, for a size
    implementations: dict[str, Loader]  # ours is the first
    cpu_only: bool = False


@dataclass(frozen=True)
class Sweep:
    size_means: str
    seconds: dict[str, list[tuple[int, float]]] = field(default_factory=dict)  # (size, a call's)
    left_out: dict[str, str] = field(default_factory=dict)  # and why


def sweep(kernel: Kernel, device: torch.device, min_seconds: float) -> Sweep:
    """Time each implementation at growing sizes, for as long as its result agrees with ours."""
    result, running = Sweep(kernel.size_means), {}
    for name, load in kernel.implementations.items():
        try:
            function, prepare = load()
        except Exception as error:  # a peer built for another torch or NumPy fails in many ways
            missing = isinstance(error, ModuleNotFoundError)
            result.left_out[name] = "not installed" if missing else f"does not load: {error}"
            continue
        if device == CPU or prepare is as_tensors:
            running[name] = function, prepare
    for size in kernel.sizes:
        given, expected = kernel.inputs(size), None
        for name, (function, prepare) in list(running.items()):
            calls = [[_moved(each, device) for each in prepare(*one)] for one in given]
            found = _values(name, function(*calls[0]))
            expected = found if expected is None else expected
            if not _agree(found, expected, device):
                result.left_out[name] = f"its result differs from ours at size {size:,}"
                del running[name]
                continue
            seconds = fastest(partial(_call_each, function, calls), min_seconds, device) / len(
                calls
            )
            result.seconds.setdefault(name, []).append((size, seconds))
            if seconds > SLOWEST_CALL and not name.startswith("ours"):
                del running[name]
    return result


def our_call(kernel: Kernel, device: torch.device) -> Work:
    """One call of our implementation on tensors, at a middling size."""
    function, _ = kernel.implementations["ours"]()
    arguments = as_tensors(*kernel.inputs(kernel.sizes[len(kernel.sizes) // 2])[0])
    return partial(function, *(_moved(each, device) for each in arguments))


def _call_each(function: Callable[..., Any], calls: list[list]) -> None:
    for arguments in calls:
        function(*arguments)


def _moved(argument: Any, device: torch.device) -> Any:
    return argument.to(device) if torch.is_tensor(argument) else argument


def _values(name: str, result: Any) -> np.ndarray:
    values = np.asarray(_moved(result[-1] if isinstance(result, tuple) else result, CPU))
    return 1 - values if name.startswith("powerboxes") and values.ndim == 2 else values


def _agree(found: np.ndarray, expected: np.ndarray, device: torch.device) -> bool:
    if expected.dtype.kind == "i":  # peers round, and break ties, in their own ways
        return len(np.setxor1d(found.astype(int), expected)) <= 0.002 * expected.max()
    slack = 1e-5 if device == CPU else 2e-3  # a GPU's convolutions default to TF32
    # Not `linalg.norm`: NumPy's BLAS threads would go on spinning through the timing.
    return found.shape == expected.shape and bool(
        np.square(found - expected).sum() <= slack**2 * np.square(expected).sum()
    )


def _scenes(count: int, *options: Any) -> list[tuple]:
    """Small ones are many, so that no branch predictor learns them."""
    return [(*make_boxes("clustered", count, seed), *options) for seed in range(3000 // count or 1)]


def _scenes_in_classes(count: int) -> list[tuple]:
    return _scenes(count, np.random.default_rng(0).integers(_CLASSES, size=count), _IOU_THRESHOLD)


def _pairs(rows: int, columns: int | None = None) -> list[tuple]:
    boxes = make_boxes("scattered", rows + (columns or rows))[0]
    return [(boxes[:rows], boxes[rows:])]


def _layer(name: str, side: int) -> list[tuple]:
    layer = LAYERS[name]._replace(side=side)
    return [(*layer.tensors(), *layer.options)]


def _image(side: int) -> list[tuple]:
    return [(torch.randn(1, 32, side, side), 3, 1, 1)]


def _columns(side: int) -> list[tuple]:
    return [(torch.randn(1, 32 * 9, side * side), side, 3, 1, 1)]


def _ours_and_reference(op: Callable[..., Any]) -> dict[str, Loader]:
    return _on_tensors({"ours": op, "reference": partial(op, backend="reference")})


def _on_tensors(functions: dict[str, Callable[..., Any]]) -> dict[str, Loader]:
    return {name: partial(as_given, each, as_tensors) for name, each in functions.items()}


_CONV = _ours_and_reference(facedet_fast.conv2d_unfold) | _on_tensors(peers.CONV)

KERNELS = {
    "fast_nms": Kernel(
        "Clustered boxes", _BOXES, lambda count: _scenes(count, _IOU_THRESHOLD), peers.NMS
    ),
    "batched_nms": Kernel(
        f"Boxes in {_CLASSES} classes",
        _BOXES,
        _scenes_in_classes,
        _ours_and_reference(facedet_fast.batched_nms) | peers.BATCHED_NMS,
    ),
    "soft_nms": Kernel(
        "Clustered boxes", _BOXES[:4], _scenes, _ours_and_reference(facedet_fast.soft_nms), True
    ),
    "box_iou": Kernel("N, of N x N boxes", (10, 30, 100, 300, 1000, 2000), _pairs, peers.IOU),
    "complete_box_iou": Kernel(
        "N, of N x N boxes",
        (10, 30, 100, 300, 1000),
        _pairs,
        _ours_and_reference(facedet_fast.complete_box_iou)
        | {"torchvision": lambda: (import_module("torchvision").ops.complete_box_iou, as_tensors)},
    ),
    "match_boxes": Kernel(
        f"Candidates for {_TRUE_BOXES} true boxes",
        _BOXES,
        partial(_pairs, columns=_TRUE_BOXES),
        _ours_and_reference(facedet_fast.match_boxes),
    ),
    "conv2d_unfold, 3x3": Kernel(
        "Side, with 64 channels", _SIDES, partial(_layer, "resnet-3x3-64"), _CONV
    ),
    "conv2d_unfold, depthwise": Kernel(
        "Side, with 144 channels", _SIDES[:-1], partial(_layer, "mobilenet-depthwise"), _CONV
    ),
    "im2col": Kernel(
        "Side, with 32 channels and 3x3 taps",
        _SIDES[:-1],
        _image,
        _ours_and_reference(facedet_fast.im2col) | _on_tensors({"F.unfold": F.unfold}),
    ),
    "col2im": Kernel(
        "Side, with 32 channels and 3x3 taps",
        _SIDES[:-1],
        _columns,
        _ours_and_reference(facedet_fast.col2im) | _on_tensors({"F.fold": F.fold}),
    ),
}
