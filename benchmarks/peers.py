"""Each implementation as (function, prepare): `prepare` gives it the input type that it prefers."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import facedet_fast
from facedet_fast import reference


def as_given(*arguments):
    return arguments


def as_tensors(*arguments):
    return tuple(torch.from_numpy(a) if isinstance(a, np.ndarray) else a for a in arguments)


def as_doubles(*arguments):
    return tuple(a.astype(float) if isinstance(a, np.ndarray) else a for a in arguments)


def _for_opencv(boxes, scores, threshold):
    return facedet_fast.box_convert(boxes.astype(float), "xyxy", "xywh"), scores, 0.0, threshold


def _for_powerboxes(boxes, scores, threshold):
    return boxes, scores.astype(float), threshold, 0.0


def _for_cython_bbox(*boxes):
    return tuple(b - np.array([0, 0, 1.0, 1.0]) for b in boxes)  # it counts pixels inclusively


def _torchvision(name):
    return getattr(pytest.importorskip("torchvision").ops, name), as_tensors


NMS = {
    "ours": lambda: (facedet_fast.fast_nms, as_given),
    "ours on tensors": lambda: (facedet_fast.fast_nms, as_tensors),
    "reference": lambda: (reference.fast_nms, as_tensors),
    "torchvision": lambda: _torchvision("nms"),
    "OpenCV": lambda: (pytest.importorskip("cv2").dnn.NMSBoxes, _for_opencv),
    "powerboxes": lambda: (pytest.importorskip("powerboxes").nms, _for_powerboxes),
    "powerboxes R-tree": lambda: (pytest.importorskip("powerboxes").rtree_nms, _for_powerboxes),
    "lsnms": lambda: (pytest.importorskip("lsnms").nms, as_doubles),
}

BATCHED_NMS = {
    "ours": lambda: (facedet_fast.batched_nms, as_given),
    "ours on tensors": lambda: (facedet_fast.batched_nms, as_tensors),
    "torchvision": lambda: _torchvision("batched_nms"),
}

# powerboxes gives 1 - IoU.
IOU = {
    "ours": lambda: (facedet_fast.box_iou, as_given),
    "ours on tensors": lambda: (facedet_fast.box_iou, as_tensors),
    "reference": lambda: (reference.box_iou, as_tensors),
    "torchvision": lambda: _torchvision("box_iou"),
    "powerboxes": lambda: (pytest.importorskip("powerboxes").iou_distance, as_given),
    "powerboxes parallel": lambda: (
        pytest.importorskip("powerboxes").parallel_iou_distance,
        as_given,
    ),
    "cython_bbox": lambda: (pytest.importorskip("cython_bbox").bbox_overlaps, _for_cython_bbox),
}


def unfold_then_matmul(input, weight, bias, stride, padding, dilation, groups):
    columns = F.unfold(input, weight.shape[2:], dilation, padding, stride).unflatten(
        1, (groups, -1)
    )
    output = (weight.reshape(groups, len(weight) // groups, -1) @ columns).flatten(1, 2)
    side = round(output.shape[2] ** 0.5)
    return output.add_(bias[:, None]).unflatten(2, (side, side))


CONV = {"ours": facedet_fast.conv2d_unfold, "F.conv2d": F.conv2d, "unfold": unfold_then_matmul}
