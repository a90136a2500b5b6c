"""Independent NMS, for sizes that the PyTorch reference cannot reach."""

import numba
import numpy as np
import torch
from torchvision import ops


@numba.njit(error_model="numpy")
def _suppress(boxes, order, by_left, threshold):
    lefts = boxes[by_left, 0]
    widest = (boxes[:, 2] - boxes[:, 0]).max() + 1
    areas = (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
    others, other_areas = boxes[by_left], areas[by_left]
    standing = np.ones(len(boxes), np.bool_)
    kept = []
    for i in order:
        if not standing[i]:
            continue
        kept.append(i)
        x1, y1, x2, y2 = boxes[i]
        for j in range(np.searchsorted(lefts, x1 - widest), np.searchsorted(lefts, x2)):
            height = min(y2, others[j, 3]) - max(y1, others[j, 1])
            if height > 0:
                width = min(x2, others[j, 2]) - max(x1, others[j, 0])
                shared = width * height
                if width > 0 and shared / ((areas[i] + other_areas[j]) - shared) > threshold:
                    standing[by_left[j]] = False
    return np.array(kept)


def oracle_nms(boxes, scores, threshold):
    """For finite boxes and scores. It looks only at boxes that overlap along x."""
    return _suppress(boxes, np.argsort(-scores, kind="stable"), np.argsort(boxes[:, 0]), threshold)


def per_class_nms(boxes, scores, classes, threshold):
    """torchvision's, but with ties in a fixed order and no coordinate offsets."""
    survives = torch.zeros(len(boxes), dtype=torch.bool)
    for label in classes.unique():
        (members,) = torch.where(classes == label)
        survives[members[ops.nms(boxes[members], scores[members], threshold)]] = True
    order = scores.argsort(descending=True, stable=True)
    return order[survives[order]]
