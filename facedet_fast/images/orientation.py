"""How a stored picture is turned to be upright."""

import io
import struct
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from facedet_fast.images.opening import UNREADABLE_METADATA, open_image

_ORIENTATION_KEYS = "exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp"
_PNG_TEXT = b"tEXt", b"zTXt", b"iTXt"
_PNG_KEYWORDS = tuple(f"{key}\0".encode() for key in _ORIENTATION_KEYS)


class Turn(NamedTuple):
    """The way from stored to upright: mirror the stored axes, then exchange them."""

    mirrors_x: bool
    mirrors_y: bool
    exchanges_axes: bool
    method: Image.Transpose | None

    @property
    def is_reflection(self) -> bool:
        """Whether left and right change places."""
        return self.mirrors_x ^ self.mirrors_y ^ self.exchanges_axes

    def of_picture(self, picture: Image.Image) -> Image.Image:
        """Return the picture turned, and with no metadata that would turn it again."""
        if self.method is None:
            return picture
        upright = picture.transpose(self.method)
        for key in _ORIENTATION_KEYS:
            upright.info.pop(key, None)
        return upright

    def of_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Return a turned view of [H,W] or [H,W,C]."""
        pixels = pixels[:: -1 if self.mirrors_y else 1, :: -1 if self.mirrors_x else 1]
        return pixels.swapaxes(0, 1) if self.exchanges_axes else pixels

    def of_points(self, points: np.ndarray, stored_size: tuple[int, int]) -> np.ndarray:
        """Return where the points [...,2] of the stored picture lie once it is turned."""
        points = np.where((self.mirrors_x, self.mirrors_y), stored_size - points, points)
        return points[..., ::-1] if self.exchanges_axes else points


NO_TURN = Turn(False, False, False, None)
_TURNS = {  # by EXIF orientation
    2: Turn(True, False, False, Image.Transpose.FLIP_LEFT_RIGHT),
    3: Turn(True, True, False, Image.Transpose.ROTATE_180),
    4: Turn(False, True, False, Image.Transpose.FLIP_TOP_BOTTOM),
    5: Turn(False, False, True, Image.Transpose.TRANSPOSE),
    6: Turn(False, True, True, Image.Transpose.ROTATE_270),
    7: Turn(True, True, True, Image.Transpose.TRANSVERSE),
    8: Turn(True, False, True, Image.Transpose.ROTATE_90),
}


class Frame(NamedTuple):
    """An image's upright size, and the turn that takes its stored pixels there."""

    width: int
    height: int
    turn: Turn


def read_frame(path: Path) -> Frame:
    """Return the size that `load_image(path)` has, from the file's headers alone.

    Raises:
        OSError, ValueError: as `open_image` does.
    """
    with open_image(path) as picture:
        turn = stored_turn(picture)
        # Their plugins turn these as they decode, and give the upright size from the start.
        exchanged = turn.exchanges_axes and picture.format not in ("TIFF", "HEIF")
        width, height = picture.size[::-1] if exchanged else picture.size
    return Frame(width, height, turn)


def stored_turn(picture: Image.Image) -> Turn:
    """Return the turn of the pixels in the file, for a picture that is not yet decoded."""
    if picture.format == "HEIF":
        return _TURNS.get(picture.info.get("original_orientation") or 1, NO_TURN)
    if picture.format == "PNG" and "exif" not in picture.info:
        picture.info.update(_late_png_metadata(picture.fp))  # type: ignore[attr-defined]
    return exif_turn(picture)


def decode_upright(picture: Image.Image) -> Image.Image:
    """Decode the current frame and return it upright. That may be `picture` itself."""
    picture.load()  # first, as this turns a TIFF, and finds what follows a PNG's pixels
    return exif_turn(picture).of_picture(picture)


def exif_turn(picture: Image.Image) -> Turn:
    """Return the turn that is still to make, for a picture that is decoded."""
    try:
        exif = Image.Image.getexif(picture)  # a PNG's own getexif() decodes the pixels
        return _TURNS.get(exif.get(ExifTags.Base.Orientation, 1), NO_TURN)
    except UNREADABLE_METADATA:
        return NO_TURN


def _late_png_metadata(file: IO[bytes]) -> dict[Any, Any]:
    """Return the EXIF or XMP that some programs write after a PNG's pixels."""
    file.seek(8)
    after_pixels = False
    while len(header := file.read(8)) == 8 and not header.endswith(b"IEND"):
        length, kind = struct.unpack(">I4s", header)
        end = file.tell() + length + 4
        after_pixels |= kind == b"IDAT"
        if kind == b"eXIf":
            return {"exif": file.read(length)}
        if after_pixels and kind in _PNG_TEXT and file.read(80).startswith(_PNG_KEYWORDS):
            file.seek(0)
            decoded = Image.open(io.BytesIO(file.read()))
            decoded.load()  # Pillow's only way to these
            return decoded.info
        file.seek(end)
    return {}
