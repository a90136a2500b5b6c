"""Photographs decoded once into memory, and regions cut from them."""

import math

import numpy as np
from PIL import Image

from facedet_fast.datasets import Photograph
from facedet_fast.images import load_image
from facedet_fast.training.colours import SAME_COLOUR
from facedet_fast.training.warp import warp

_SMALLEST_OCTAVE = 24


class Scene:
    """A decoded photograph at every halving of its size, with its boxes clipped to it."""

    def __init__(self, photograph: Photograph) -> None:
        picture = load_image(photograph.path)
        self.photograph = photograph
        self.size = picture.size
        self.boxes = photograph.boxes.clip(0, np.array(self.size * 2, np.float32))
        self.ignored = photograph.ignored | (self.boxes[:, 2:] <= self.boxes[:, :2]).any(axis=1)
        self._octaves = [_words(picture)]
        while min(picture.size) >= _SMALLEST_OCTAVE:
            picture = picture.reduce(2)
            self._octaves.append(_words(picture))

    @property
    def pixels(self) -> np.ndarray:
        """The photograph as RGB [H,W,3]."""
        return as_rgb(self._octaves[0])

    def render(
        self,
        out: np.ndarray,
        affine: np.ndarray,
        blur_octaves: float = 0.0,
        colour: np.ndarray = SAME_COLOUR,
        noise: np.ndarray | None = None,
    ) -> None:
        """Fill `out` as `warp` does, from the smallest octave that has enough detail.

        `blur_octaves` takes the pixels from a smaller one than that.
        """
        level = int(math.log2(math.hypot(affine[0, 1], affine[1, 1])) + blur_octaves)
        level = min(max(level, 0), len(self._octaves) - 1)
        noise = np.zeros(out.shape, np.float32) if noise is None else noise
        warp(out, self._octaves[level], affine / 2**level, colour, noise)


def view_of(
    centre: tuple[float, float],
    at: tuple[float, float],
    steps: tuple[float, float],
    angle: float = 0.0,
) -> np.ndarray:
    """Return the affine map under which the point `at` shows the scene's point `centre`.

    One pixel spans `steps` of the scene's, across and down; a negative step mirrors.
    """
    cos, sin = math.cos(angle), math.sin(angle)
    a, b, d, e = steps[0] * cos, -steps[1] * sin, steps[0] * sin, steps[1] * cos
    return np.array(
        [[a, b, centre[0] - a * at[0] - b * at[1]], [d, e, centre[1] - d * at[0] - e * at[1]]]
    )


def as_rgb(words: np.ndarray) -> np.ndarray:
    """Return a view of RGBX words [...] as bytes [...,3]."""
    return words[..., None].view(np.uint8)[..., :3]


def _words(picture: Image.Image) -> np.ndarray:
    data = picture.tobytes("raw", "RGBX")
    return np.frombuffer(data, np.uint32).reshape(picture.height, picture.width)
