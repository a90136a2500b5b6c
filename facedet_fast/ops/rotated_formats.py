"""Conversions among the formats of rotated boxes, for NumPy arrays and tensors of floats.

Angles are in degrees, counter-clockwise in the picture: a box's width lies along (cos, -sin), and
its height along (sin, cos).
"""

import sys
from typing import Any

import numpy as np

from facedet_fast.ops.arrays import Array, stack_last


def convert_rotated(boxes: Array, source: str, target: str) -> Array:
    """From a rotated format or "cxcywh", to another that is rotated."""
    if not isinstance(boxes, np.ndarray):
        return _convert(boxes, source, target, sys.modules["torch"])
    with np.errstate(invalid="ignore", over="ignore"):  # a box may be infinite
        return _convert(boxes, source, target, np)


def _convert(boxes: Array, source: str, target: str, library: Any) -> Array:
    fields = [boxes[..., field] for field in range(boxes.shape[-1])]
    if source == "xyxyxyxy":
        fields, source = _from_corners(fields, library), "xywhr"
    elif source == "cxcywh":
        fields, source = [*fields, library.zeros_like(fields[0])], "cxcywhr"
    if source == target:
        return stack_last(fields)

    x, y, width, height, degrees = fields
    angle = library.deg2rad(degrees)
    cos, sin = library.cos(angle), library.sin(angle)
    across_x, across_y, down_x, down_y = width * cos, -width * sin, height * sin, height * cos
    if target == "cxcywhr":
        x, y = x + (across_x + down_x) / 2, y + (across_y + down_y) / 2
    elif source == "cxcywhr":
        x, y = x - (across_x + down_x) / 2, y - (across_y + down_y) / 2
    if target != "xyxyxyxy":
        return stack_last((x, y, width, height, degrees))
    x2, y2 = x + across_x, y + across_y
    return stack_last((x, y, x2, y2, x2 + down_x, y2 + down_y, x + down_x, y + down_y))


def _from_corners(corners: list[Array], library: Any) -> list[Array]:
    """As "xywhr". The first edge gives the width and the angle, and the second the height."""
    x1, y1, x2, y2, x3, y3, x4, y4 = corners
    across_x, across_y, down_x, down_y = x2 - x1, y2 - y1, x3 - x2, y3 - y2
    width, height = _length(across_x, across_y, library), _length(down_x, down_y, library)
    degrees = library.rad2deg(library.arctan2(y1 - y2, library.where(width == 0, 1, across_x)))
    # If the corners run counter-clockwise, the box's own top left is the last of them.
    backwards = across_x * down_y < across_y * down_x
    x, y = library.where(backwards, x4, x1), library.where(backwards, y4, y1)
    return [x, y, width, height, degrees]


def _length(x: Array, y: Array, library: Any) -> Array:
    """With a finite gradient at zero."""
    zero = (x == 0) & (y == 0)
    return library.where(zero, 0, library.hypot(library.where(zero, 1, x), y))
