"""A sheet of augmented training samples, to see that labels move with pixels."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

_ACROSS, _CELL, _GAP = 8, 256, 4
_POINT_COLOURS = "red", "cyan", "yellow", "magenta", "blue"


def samples_sheet(samples: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> Image.Image:
    """Lay out square RGB pictures, each with its xyxy boxes [N,4] and its landmarks [M,5,2].

    Each of the five points has a colour, so that a wrong order shows. A NaN point is left out.
    """
    pitch = _CELL + _GAP
    sheet = Image.new("RGB", (_ACROSS * pitch, -(-len(samples) // _ACROSS) * pitch), "white")
    for nth, (pixels, boxes, landmarks) in enumerate(samples):
        cell = Image.fromarray(pixels).resize((_CELL, _CELL), Image.Resampling.BILINEAR)
        pen = ImageDraw.Draw(cell)
        zoom = _CELL / len(pixels)
        for box in (boxes * zoom).tolist():
            pen.rectangle(box, outline="lime")
        for points in landmarks * zoom:
            for (x, y), colour in zip(points.tolist(), _POINT_COLOURS, strict=True):
                if math.isfinite(x + y):
                    pen.ellipse((x - 1, y - 1, x + 1, y + 1), colour)
        sheet.paste(cell, (nth % _ACROSS * pitch, nth // _ACROSS * pitch))
    return sheet
