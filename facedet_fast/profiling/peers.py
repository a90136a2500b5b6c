"""Our kernels, their references and other libraries' versions, behind one way of calling them.

An entry of `NMS`, `BATCHED_NMS` or `IOU` imports its library when called, and may raise
`ImportError`. It returns (function, prepare): `prepare` turns NumPy arguments into the ones that
the function prefers.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import facedet_fast
from facedet_fast import reference

Loader = Callable[[], tuple[Callable[..., Any], Callable[..., tuple]]]


def as_given(*arguments: Any) -> tuple:
    return arguments


def as_tensors(*arguments: Any) -> tuple:
    return tuple(torch.from_numpy(a) if isinstance(a, np.ndarray) else a for a in arguments)


def as_doubles(*arguments: Any) -> tuple:
    return tuple(a.astype(float) if isinstance(a, np.ndarray) else a for a in arguments)


def _for_opencv(boxes: np.ndarray, scores: np.ndarray, threshold: float) -> tuple:
    return facedet_fast.box_convert(boxes.astype(float), "xyxy", "xywh"), scores, 0.0, threshold


def _for_powerboxes(boxes: np.ndarray, scores: np.ndarray, threshold: float) -> tuple:
    return boxes, scores.astype(float), threshold, 0.0


def _for_cython_bbox(*boxes: np.ndarray) -> tuple:
    return tuple(b - np.array([0, 0, 1.0, 1.0]) for b in boxes)  # it counts pixels inclusively


NMS: dict[str, Loader] = {
    "ours": lambda: (facedet_fast.fast_nms, as_given),
    "ours on tensors": lambda: (facedet_fast.fast_nms, as_tensors),
    "reference": lambda: (reference.fast_nms, as_tensors),
    "torchvision": lambda: (import_module("torchvision").ops.nms, as_tensors),
    "OpenCV": lambda: (import_module("cv2").dnn.NMSBoxes, _for_opencv),
    "powerboxes": lambda: (import_module("powerboxes").nms, _for_powerboxes),
    "powerboxes R-tree": lambda: (import_module("powerboxes").rtree_nms, _for_powerboxes),
    "lsnms": lambda: (import_module("lsnms").nms, as_doubles),
}

BATCHED_NMS: dict[str, Loader] = {
    "ours": lambda: (facedet_fast.batched_nms, as_given),
    "ours on tensors": lambda: (facedet_fast.batched_nms, as_tensors),
    "torchvision": lambda: (import_module("torchvision").ops.batched_nms, as_tensors),
}

# powerboxes gives 1 - IoU.
IOU: dict[str, Loader] = {
    "ours": lambda: (facedet_fast.box_iou, as_given),
    "ours on tensors": lambda: (facedet_fast.box_iou, as_tensors),
    "reference": lambda: (reference.box_iou, as_tensors),
    "torchvision": lambda: (import_module("torchvision").ops.box_iou, as_tensors),
    "powerboxes": lambda: (import_module("powerboxes").iou_distance, as_given),
    "powerboxes parallel": lambda: (import_module("powerboxes").parallel_iou_distance, as_given),
    "cython_bbox": lambda: (import_module("cython_bbox").bbox_overlaps, _for_cython_bbox),
}


def unfold_then_matmul(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    stride: int,
    padding: int,
    dilation: int,
    groups: int,
) -> Tensor:
    columns = F.unfold(input, weight.shape[2:], dilation, padding, stride).unflatten(
        1, (groups, -1)
    )
    output = (weight.reshape(groups, len(weight) // groups, -1) @ columns).flatten(1, 2)
    side = round(output.shape[2] ** 0.5)
    return output.add_(bias[:, None]).unflatten(2, (side, side))


CONV: dict[str, Callable[..., Any]] = {
    "ours": facedet_fast.conv2d_unfold,
    "F.conv2d": F.conv2d,
    "unfold": unfold_then_matmul,
}
