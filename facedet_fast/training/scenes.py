"""Photographs decoded once into memory, and crops cut from them."""

import math

import torch
from PIL import Image

from facedet_fast.detector.images import load_image
from facedet_fast.detector.octaves import BORDER_COLOUR, octaves
from facedet_fast.training.datasets import Photograph


class Scene:
    """A decoded photograph at every octave, with its boxes clipped to it."""

    def __init__(self, photograph: Photograph) -> None:
        self.picture = load_image(photograph.path)
        self.octaves = list(octaves(self.picture)) or [self.picture]
        limits = torch.tensor(self.picture.size * 2)
        self.boxes = torch.tensor(photograph.boxes).clamp(min=0).minimum(limits)
        outside = (self.boxes[:, 2:] <= self.boxes[:, :2]).any(dim=1)
        self.difficult = torch.tensor(photograph.difficult) | outside

    def crop(
        self, region: list[float], side: int, angle: float = 0.0, blur_octaves: float = 0.0
    ) -> bytes:
        """Return the RGB bytes of the xyxy `region`, resampled to `side` x `side` pixels.

        The region is turned by `angle` radians about its centre. `blur_octaves` takes the pixels
        from a smaller copy than the detector would.
        """
        x1, y1, x2, y2 = region
        level = int(math.log2((y2 - y1) / side) + blur_octaves)
        octave = self.octaves[min(max(level, 0), len(self.octaves) - 1)]
        zoom_x, zoom_y = octave.width / self.picture.width, octave.height / self.picture.height
        step_x, step_y = (x2 - x1) * zoom_x / side, (y2 - y1) * zoom_y / side
        cos, sin = math.cos(angle), math.sin(angle)
        a, b, d, e = step_x * cos, -step_y * sin, step_x * sin, step_y * cos
        c = ((x1 + x2) * zoom_x - (a + b) * side) / 2
        f = ((y1 + y2) * zoom_y - (d + e) * side) / 2
        return octave.transform(
            (side, side),
            Image.Transform.AFFINE,
            (a, b, c, d, e, f),
            Image.Resampling.BILINEAR,
            fillcolor=BORDER_COLOUR,
        ).tobytes()
