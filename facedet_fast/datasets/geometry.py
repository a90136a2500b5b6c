"""Placing labelled boxes on the upright photograph, without decoding it."""

import os
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image

from facedet_fast.datasets.landmarks import MIRRORED_ORDER

# For each EXIF orientation: whether the stored x and y run backwards once upright.
_MIRRORED = {2: (1, 0), 3: (1, 1), 4: (0, 1), 6: (0, 1), 7: (1, 1), 8: (1, 0)}
_SIDEWAYS = (5, 6, 7, 8)
_TRANSPOSED = (5, 7)  # a quarter turn and a mirror


@dataclass(frozen=True)
class Frame:
    """An image's upright size, and the EXIF orientation that turns its stored pixels upright."""

    width: int
    height: int
    orientation: int


def read_frame(path: Path) -> Frame:
    """Read the header of the image at `path`."""
    try:
        with open(path, "rb") as file, Image.open(file) as picture:
            if picture.format == "PNG" and "exif" not in picture.info:
                picture.info.update(_late_png_exif(file))
            # A PNG's own getexif() decodes the pixels.
            orientation = Image.Image.getexif(picture).get(ExifTags.Base.Orientation, 1)
            turn = orientation in _SIDEWAYS and picture.format != "TIFF"  # Pillow turns TIFF
            width, height = picture.size[::-1] if turn else picture.size
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"{path}: not a readable image ({error})") from error
    return Frame(width, height, orientation)


def place_labels(
    corners: np.ndarray,
    landmarks: np.ndarray,
    labelled_size: tuple[float, float],
    frame: Frame,
    place: str,
) -> tuple[np.ndarray, np.ndarray]:
    """Move corners [N,2,2] and landmarks [N,5,2] from `labelled_size` to the upright image."""
    upright = frame.width, frame.height
    if _same_shape(labelled_size, upright):
        scale = np.divide(upright, labelled_size)
        return corners * scale, landmarks * scale
    stored = frame.height, frame.width
    if frame.orientation in _SIDEWAYS and _same_shape(labelled_size, stored):
        points = np.concatenate([corners, landmarks], axis=1) * np.divide(stored, labelled_size)
        points = np.where(_MIRRORED.get(frame.orientation, (0, 0)), stored - points, points)
        corners, landmarks = np.split(points[..., ::-1], [2], axis=1)
        if frame.orientation in _TRANSPOSED:
            landmarks = landmarks[:, MIRRORED_ORDER]
        return np.sort(corners, axis=1), landmarks
    raise ValueError(
        f"{place}: labelled on an image of {labelled_size[0]:g}x{labelled_size[1]:g}, but the file "
        f"is {frame.width}x{frame.height}; it was cropped or turned since, or is another image"
    )


def _same_shape(one: tuple[float, float], other: tuple[float, float]) -> bool:
    """Whether one size is the other resized, give or take a pixel of rounding."""
    return abs(one[0] * other[1] - one[1] * other[0]) <= max(*one, *other)


def _late_png_exif(file: IO[bytes]) -> dict[str, bytes]:
    """Return the EXIF that some programs write after a PNG's pixels."""
    file.seek(8)
    while len(header := file.read(8)) == 8:
        length, kind = struct.unpack(">I4s", header)
        if kind == b"eXIf":
            return {"exif": file.read(length)}
        if kind == b"IEND":
            break
        file.seek(length + 4, os.SEEK_CUR)
    return {}
