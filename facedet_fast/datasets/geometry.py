"""Placing labelled boxes on the upright photograph, without decoding it."""

import os
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image

# For each EXIF orientation: whether the stored x and y run backwards once upright.
_MIRRORED = {2: (1, 0), 3: (1, 1), 4: (0, 1), 6: (0, 1), 7: (1, 1), 8: (1, 0)}
_SIDEWAYS = (5, 6, 7, 8)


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


def place_boxes(
    boxes: np.ndarray, labelled_size: tuple[float, float], frame: Frame, place: str
) -> np.ndarray:
    """Move xyxy `boxes`, drawn on an image of `labelled_size`, to the upright image's pixels."""
    upright = frame.width, frame.height
    if _same_shape(labelled_size, upright):
        return boxes * np.tile(np.divide(upright, labelled_size), 2)
    stored = frame.height, frame.width
    if frame.orientation in _SIDEWAYS and _same_shape(labelled_size, stored):
        corners = boxes.reshape(-1, 2, 2) * np.divide(stored, labelled_size)
        corners = np.where(_MIRRORED.get(frame.orientation, (0, 0)), stored - corners, corners)
        return np.sort(corners[..., ::-1], axis=1).reshape(-1, 4)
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
