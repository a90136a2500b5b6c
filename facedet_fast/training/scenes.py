"""Photographs as training sees them: decoded at every halving, with regions cut from them."""

import math
import mmap
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numba.extending import register_jitable
from PIL import Image

from facedet_fast.compiling import cached_njit
from facedet_fast.datasets import Photograph
from facedet_fast.images import load_image, load_pixels
from facedet_fast.training.colours import SAME_COLOUR
from facedet_fast.training.faces import BOX, CHANCE, face_table, heights_of
from facedet_fast.training.warp import warp

_SMALLEST_OCTAVE = 24
# A camera's photograph is halved for good until it has this few pixels, or its smallest face would
# fall below this height. Nothing is shown larger, and more photographs then fit in memory.
_AMPLE_PIXELS, _AMPLE_FACE_HEIGHT = 3_000_000, 64


class Scene:
    """A photograph and its faces. Its pixels can be released, and are decoded again on demand."""

    def __init__(self, photograph: Photograph) -> None:
        picture = load_image(photograph.path)
        self.photograph = photograph
        self.size = picture.size
        self.faces = face_table(photograph, self.size)
        self.first_level = self._finest_level_needed()
        self.octaves = self._halvings(picture)
        self.octave_count = len(self.octaves)
        self.nbytes = sum(octave.nbytes for octave in self.octaves) + mmap.PAGESIZE

    @property
    def boxes(self) -> np.ndarray:
        """The faces' xyxy boxes [N,4], clipped to the photograph."""
        return self.faces[:, BOX]

    @property
    def ignored(self) -> np.ndarray:
        """Which boxes are not sure faces: those marked so, and those without an area."""
        return self.photograph.ignored | (self.faces[:, CHANCE] == 0)

    @property
    def is_fully_labelled(self) -> bool:
        """Whether all else is background. A model that gave soft labels has missed some faces."""
        return self.photograph.scores is None or len(self.faces) == 0

    @property
    def is_loaded(self) -> bool:
        return bool(self.octaves)

    @property
    def pixels(self) -> np.ndarray:
        """The photograph as RGB [H,W,3]."""
        if self.is_loaded and self.first_level == 0:
            return self.octaves[0]
        return load_pixels(self.photograph.path)

    def load(self) -> None:
        """Decode the pixels, unless they are in memory."""
        if not self.is_loaded:
            self.octaves = self._halvings(load_image(self.photograph.path))

    def release(self) -> None:
        """Give the pixels' memory back."""
        self.octaves = []

    @contextmanager
    def loaded(self) -> Iterator[None]:
        """Keep the pixels in memory for a block, and after it only if they were before."""
        was_loaded = self.is_loaded
        self.load()
        yield
        if not was_loaded:
            self.release()

    def render(
        self,
        out: np.ndarray,
        affine: np.ndarray,
        blur_octaves: float = 0.0,
        colour: np.ndarray = SAME_COLOUR,
        noise: np.ndarray | None = None,
        noise_strength: float = 0.0,
    ) -> None:
        """Fill `out` as `warp` does, from the smallest octave that has enough detail.

        `blur_octaves` takes the pixels from a smaller one than that.
        """
        self.load()
        nth, scaled = octave_for(affine, blur_octaves, self.first_level, self.octave_count)
        noise = np.zeros(out.shape, np.float32) if noise is None else noise
        warp(out, self.octaves[nth], scaled, colour, noise, noise_strength)

    def _finest_level_needed(self) -> int:
        smallest_face = heights_of(self.faces)[self.faces[:, CHANCE] > 0].min(initial=math.inf)
        level = 0
        while (
            math.prod(self.size) / 4**level > _AMPLE_PIXELS
            and smallest_face / 2 ** (level + 1) >= _AMPLE_FACE_HEIGHT
        ):
            level += 1
        return level

    def _halvings(self, picture: Image.Image) -> list[np.ndarray]:
        pictures = [picture.reduce(2**self.first_level) if self.first_level else picture]
        while min(pictures[-1].size) >= _SMALLEST_OCTAVE:
            pictures.append(pictures[-1].reduce(2))
        # A mapping of its own goes straight back to the system. The heap would fragment.
        total = sum(3 * one.width * one.height for one in pictures)
        memory = mmap.mmap(-1, total, access=mmap.ACCESS_COPY)
        octaves = []
        for one in pictures:
            octaves.append(np.ndarray((one.height, one.width, 3), np.uint8, memory, memory.tell()))
            memory.write(one.tobytes())
        return octaves


@cached_njit()
def octave_for(
    affine: np.ndarray, blur_octaves: float, first_level: int, count: int
) -> tuple[int, np.ndarray]:
    """Return which of a scene's `count` octaves a view reads, and the view in its pixels."""
    level = int(math.log2(math.hypot(affine[0, 1], affine[1, 1])) + blur_octaves)
    nth = min(max(level - first_level, 0), count - 1)
    return nth, affine / 2.0 ** (first_level + nth)


@register_jitable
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
        ((a, b, centre[0] - a * at[0] - b * at[1]), (d, e, centre[1] - d * at[0] - e * at[1]))
    )


def as_rgb(words: np.ndarray) -> np.ndarray:
    """Return a view of RGBX words [...] as bytes [...,3]."""
    return words[..., None].view(np.uint8)[..., :3]
