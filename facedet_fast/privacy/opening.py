"""Opening an image file as it is stored, with errors that name it."""

import struct
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image, UnidentifiedImageError

from facedet_fast.detector.images import IMAGE_SUFFIXES, MAX_PIXELS

# Pillow reads none of these, or only their preview. To pass them over would suggest they are clean.
_UNSUPPORTED = {".arw", ".cr2", ".cr3", ".dng", ".heic", ".heif", ".jxl", ".nef", ".orf", ".raf"}
PHOTOGRAPH_SUFFIXES = IMAGE_SUFFIXES | _UNSUPPORTED
_DAMAGE = OSError, SyntaxError, EOFError, IndexError, RuntimeError, struct.error, zlib.error


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """Yield the picture at `path`, not yet decoded. Any failure inside becomes a `ValueError`."""
    if path.suffix.lower() in _UNSUPPORTED:
        raise ValueError(f"{path}: cannot read {path.suffix} files; export it as JPEG first")
    with open(path, "rb") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")  # about odd tags, and about large images
        try:
            picture = Image.open(file)
            if picture.format not in ("JPEG", "MPO"):  # these are mostly copied without decoding
                check_size(picture)
            yield picture
        except UnidentifiedImageError as error:
            raise ValueError(f"{path}: not an image in a format that Pillow reads") from error
        except (ValueError, Image.DecompressionBombError) as error:
            raise ValueError(f"{path}: {error}") from error
        except _DAMAGE as error:
            raise ValueError(f"{path}: damaged image ({error})") from error


def check_size(picture: Image.Image) -> None:
    """Refuse a picture that is too large to decode."""
    if picture.width * picture.height > MAX_PIXELS:
        raise ValueError(
            f"image is {picture.width}x{picture.height}, over the limit of {MAX_PIXELS:,} pixels"
        )
