"""A sheet of augmented training samples, to see that boxes move with pixels."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

_ACROSS, _CELL, _GAP = 8, 256, 4


def samples_sheet(samples: Sequence[tuple[np.ndarray, np.ndarray]]) -> Image.Image:
    """Lay out square RGB pictures, each with its xyxy boxes."""
    pitch = _CELL + _GAP
    sheet = Image.new("RGB", (_ACROSS * pitch, -(-len(samples) // _ACROSS) * pitch), "white")
    for nth, (pixels, boxes) in enumerate(samples):
        cell = Image.fromarray(pixels).resize((_CELL, _CELL), Image.Resampling.BILINEAR)
        pen = ImageDraw.Draw(cell)
        for box in (boxes * (_CELL / len(pixels))).tolist():
            pen.rectangle(box, outline="lime")
        sheet.paste(cell, (nth % _ACROSS * pitch, nth // _ACROSS * pitch))
    return sheet
