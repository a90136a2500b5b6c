"""Whether a copy, once decoded, shows what its source shows."""

import zlib
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
from PIL import Image

from facedet_fast.images import depth, open_image
from facedet_fast.privacy.frames import (
    deep_frame,
    frames_of,
    hides_pixels,
    pixels_with_alpha,
    upright_frame,
    without_hidden_pixels,
)

_BLOCK = 8  # lossy copies are compared by the means of such blocks, which compression keeps
_LARGEST_BLOCK_ERROR = 32  # of 255. A JPEG of quality 1, turned, has blocks that are off by 21.
_LARGEST_MEAN_ERROR = 6


class Appearance(NamedTuple):
    """A summary of one upright frame, small enough to hold for every frame of a file."""

    shape: tuple[int, ...]
    checksum: int  # of every visible value, at full depth
    block_means: np.ndarray | None  # uint8 [h,w,4]; only where a copy may be lossy
    hides_pixels: bool


def appearances(picture: Image.Image, data: bytes, lossy: bool) -> list[Appearance]:
    """Decode every frame of `picture`, which was opened from `data`."""
    frames = _appearances(picture, data, lossy)
    if picture.format == "TIFF":
        return list(frames)
    # Encoders show a repeated frame once, for longer.
    runs = (list(run) for _, run in groupby(frames, key=lambda frame: frame.checksum))
    return [max(run, key=lambda frame: frame.hides_pixels) for run in runs]


def shows_the_same(copy: bytes, source: list[Appearance], exactly: bool) -> bool:
    """Whether `copy` decodes to the frames `source`, exactly or but for compression's errors."""
    try:
        with open_image(copy) as picture:
            copied = appearances(picture, copy, lossy=not exactly)
    except ValueError:
        return False
    return len(copied) == len(source) and all(
        one.shape[:2] == other.shape[:2]
        and (one.checksum == other.checksum or _are_close(one.block_means, other.block_means))
        for one, other in zip(copied, source, strict=True)
    )


def _appearances(picture: Image.Image, data: bytes, lossy: bool) -> Iterator[Appearance]:
    for frame in frames_of(picture):
        if depth.is_deep_colour(frame):
            yield _deep_appearance(deep_frame(frame, data), frame.mode == "RGBA")
        else:
            yield _appearance(upright_frame(frame), lossy)


def _deep_appearance(levels: np.ndarray, has_alpha: bool) -> Appearance:
    hides = has_alpha and hides_pixels(levels)
    visible = without_hidden_pixels(levels) if has_alpha else levels
    return Appearance(levels.shape, zlib.crc32(visible.data), None, hides)


def _appearance(frame: Image.Image, lossy: bool) -> Appearance:
    hides = False
    if (pixels := pixels_with_alpha(frame)) is not None:
        hides = hides_pixels(pixels)
        frame = Image.fromarray(without_hidden_pixels(pixels))
        if pixels[..., -1].min() == 255:  # an encoder may leave out such an alpha channel
            frame = frame.convert(frame.mode[:-1])
    elif frame.mode in ("P", "1"):
        frame = frame.convert("RGB")
    means = np.asarray(frame.reduce(_BLOCK).convert("RGBA")) if lossy else None
    return Appearance(frame.size[::-1], zlib.crc32(frame.tobytes()), means, hides)


def _are_close(one: np.ndarray | None, other: np.ndarray | None) -> bool:
    if one is None or other is None:
        return False
    # Colour counts as far as it shows.
    opacity = np.maximum(one[..., 3:], other[..., 3:]) / np.float32(255)
    errors = np.abs(one.astype(np.float32) - other)
    errors[..., :3] *= opacity
    return bool(errors.max() <= _LARGEST_BLOCK_ERROR and errors.mean() <= _LARGEST_MEAN_ERROR)
