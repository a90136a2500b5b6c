"""Opening an image file as it is stored, with errors that name it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image

from facedet_fast.images import IMAGE_SUFFIXES, check_size, decoding_errors

# Pillow reads none of these, or only their preview. To pass them over would suggest they are clean.
_UNSUPPORTED = {".arw", ".cr2", ".cr3", ".dng", ".heic", ".heif", ".jxl", ".nef", ".orf", ".raf"}
PHOTOGRAPH_SUFFIXES = IMAGE_SUFFIXES | _UNSUPPORTED


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """Yield the picture at `path`, not yet decoded. Any failure inside becomes a `ValueError`."""
    if path.suffix.lower() in _UNSUPPORTED:
        raise ValueError(f"{path}: cannot read {path.suffix} files; export it as JPEG first")
    with open(path, "rb") as file, warnings.catch_warnings(), decoding_errors(path):
        warnings.filterwarnings("ignore", module="PIL")  # about odd tags, and about large images
        picture = Image.open(file)
        if picture.format not in ("JPEG", "MPO"):  # these are mostly copied without decoding
            check_size(*picture.size)
        yield picture
