"""Pictures that their decoder has shrunk: a JPEG decodes faster at a half, quarter or eighth."""

from dataclasses import dataclass

import numpy as np

from facedet_fast.images.loading import decode_pixels
from facedet_fast.images.opening import EncodedImage, open_image
from facedet_fast.images.orientation import stored_turn

_JPEG_FACTORS = 8, 4, 2


@dataclass(frozen=True)
class Placement:
    """Where reduced pixels lie in the upright picture: at `origin + factor * (x, y)`."""

    width: int  # of that picture
    height: int
    factor: int = 1
    origin: tuple[int, int] = (0, 0)


@dataclass(frozen=True)
class Reduced:
    pixels: np.ndarray  # as from `load_pixels`
    placement: Placement


def load_reduced(source: EncodedImage, most: float) -> Reduced:
    """As `load_pixels`, but let the decoder shrink the picture by a factor of up to `most`."""
    with open_image(source) as picture:
        width, height = picture.size
        factor = next((one for one in _JPEG_FACTORS if one <= min(most, width, height)), 1)
        if factor == 1 or picture.format not in ("JPEG", "MPO"):
            pixels = decode_pixels(picture)
            return Reduced(pixels, Placement(pixels.shape[1], pixels.shape[0]))
        _, covered = picture.draft(None, (width // factor, height // factor))  # type: ignore[misc]
        factor = round(width / covered[2])  # Pillow may choose a larger one for a tiny picture
        # The last row and column overhang the stored picture. A mirror makes them the first.
        turn = stored_turn(picture)
        x = width - factor * picture.width if turn.mirrors_x else 0
        y = height - factor * picture.height if turn.mirrors_y else 0
        if turn.exchanges_axes:
            width, height, x, y = height, width, y, x
        return Reduced(decode_pixels(picture), Placement(width, height, factor, (x, y)))
