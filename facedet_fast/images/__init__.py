"""Image input: whatever the caller has, as an upright 8-bit RGB picture."""

from __future__ import annotations

import io
import os
import struct
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, TypeAlias, TypeGuard

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

if TYPE_CHECKING:
    from torch import Tensor

ImageSource: TypeAlias = "str | os.PathLike[str] | bytes | Image.Image | np.ndarray | Tensor"

MAX_PIXELS = 80_000_000
_DAMAGE = OSError, SyntaxError, EOFError, IndexError, RuntimeError, struct.error, zlib.error
_COPIED_PIXELS = 1 << 21  # at a time, because `tobytes` holds its result twice
_CONVERTED_PIXELS = 1 << 15  # at a time, so that their floats stay in the cache
IMAGE_SUFFIXES = frozenset(
    [
        ".avif",
        ".bmp",
        ".gif",
        ".jfif",
        ".jpe",
        ".jpeg",
        ".jpg",
        ".mpo",
        ".pgm",
        ".png",
        ".ppm",
        ".tif",
        ".tiff",
        ".webp",
    ]
)


def load_pixels(source: ImageSource, *, bgr: bool = False) -> np.ndarray:
    """Return `source` as upright RGB, uint8 [H,W,3]. A uint8 array or tensor is not copied.

    `source` is a path, encoded bytes, a PIL image, an array (HWC or HW) or a tensor (CHW or HW)
    of uint8, uint16, or floats in [0, 1]. `bgr` says that an array or tensor is in OpenCV's order.
    """
    if isinstance(source, np.ndarray):
        return _from_array(source, bgr, channels_first=False)
    if is_tensor(source):
        pixels = source.detach().cpu()
        pixels = pixels.float() if pixels.is_floating_point() else pixels
        return _from_array(pixels.numpy(), bgr, channels_first=True)
    return _pixels_of(load_image(source, bgr=bgr))


def load_image(source: ImageSource, *, bgr: bool = False) -> Image.Image:
    """As `load_pixels`, but return a picture. It may be `source` itself."""
    if isinstance(source, np.ndarray) or is_tensor(source):
        return Image.fromarray(load_pixels(source, bgr=bgr))
    if bgr:
        raise ValueError(f"bgr=True is for arrays and tensors, got {type(source).__name__}")
    if isinstance(source, Image.Image):
        check_size(*source.size)
        source.load()
        is_upright = source.getexif().get(ExifTags.Base.Orientation, 1) == 1
        return _as_rgb(source if is_upright else ImageOps.exif_transpose(source))
    if isinstance(source, bytes | bytearray | memoryview):
        return _decode(io.BytesIO(source), "image bytes")
    if isinstance(source, str | os.PathLike):
        with open(source, "rb") as file:
            return _decode(file, os.fspath(source))
    raise TypeError(
        "image must be a path, encoded bytes, a PIL image, a NumPy array or a tensor, "
        f"got {type(source).__name__}"
    )


def read_repeated_pictures(sources: Sequence[ImageSource]) -> None:
    """Decode any PIL picture that is listed twice, or two threads would share its open file."""
    seen = set()
    for source in sources:
        if isinstance(source, Image.Image) and id(source) in seen:
            check_size(*source.size)
            source.load()
        seen.add(id(source))


def files_in(folder: Path, *suffixes: str) -> list[Path]:
    """Return the files in and below `folder` with one of `suffixes`, leaving out hidden ones."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in suffixes
        and not path.is_dir()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def find_images(folder: Path) -> list[Path]:
    """Return the images in `folder` and below it, in order."""
    return files_in(folder, *IMAGE_SUFFIXES)


def is_tensor(value: object) -> TypeGuard[Tensor]:
    """Whether `value` is a tensor, found without importing torch."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


@contextmanager
def decoding_errors(name: object) -> Iterator[None]:
    """Turn the many ways in which Pillow fails on a bad file into a `ValueError` that names it."""
    try:
        yield
    except UnidentifiedImageError as error:
        raise ValueError(f"{name}: not an image in a format that Pillow reads") from error
    except (ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"{name}: {error}") from error
    except _DAMAGE as error:
        raise ValueError(f"{name}: damaged image ({error})") from error


def _decode(file: IO[bytes], name: str) -> Image.Image:
    with decoding_errors(name):
        picture = Image.open(file)
        check_size(*picture.size)
        picture.load()
        picture.getexif()
        # Now that it is parsed. Pillow would write it out again, which fails on odd tags.
        picture.info.pop("exif", None)
        ImageOps.exif_transpose(picture, in_place=True)
        return _as_rgb(picture)


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"image is {width}x{height}, over the limit of {MAX_PIXELS:,} pixels")
    if width * height == 0:
        raise ValueError(f"image is empty: {width}x{height}")


def _as_rgb(picture: Image.Image) -> Image.Image:
    # Pillow's convert() clips these modes at 255 and does not scale them.
    if picture.mode.startswith("I"):
        pixels = np.asarray(picture)
        if pixels.min() < 0 or pixels.max() > 0xFFFF:
            raise ValueError("image has integer pixels outside the 16-bit range")
        return load_image(pixels.astype(np.uint16, copy=False))
    if picture.mode == "F":
        return load_image(np.asarray(picture))
    if picture.mode == "P":
        picture = picture.convert("RGBA")  # straight to RGB, a transparent palette warns
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def _pixels_of(picture: Image.Image) -> np.ndarray:
    """Pillow holds RGBX, so this takes half the time of `np.asarray`, which repacks it."""
    width, height = picture.size
    band = max(_COPIED_PIXELS // width, 1)
    if height <= band:
        words = np.frombuffer(picture.tobytes("raw", "RGBX"), np.uint8)
        return words.reshape(height, width, 4)[..., :3]
    words = np.empty((height, 4 * width), np.uint8)
    for top in range(0, height, band):
        data = picture.crop((0, top, width, min(top + band, height))).tobytes("raw", "RGBX")
        words[top : top + band] = np.frombuffer(data, np.uint8).reshape(-1, 4 * width)
    return words.reshape(height, width, 4)[..., :3]


def _from_array(pixels: np.ndarray, bgr: bool, channels_first: bool) -> np.ndarray:
    given = pixels.shape
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    elif pixels.ndim == 3 and channels_first:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4):
        layout = "tensor must be [C,H,W]" if channels_first else "array must be [H,W,C]"
        raise ValueError(f"an image {layout} with 1, 3 or 4 channels, or [H,W]; got shape {given}")
    check_size(pixels.shape[1], pixels.shape[0])
    pixels = _to_uint8(pixels[..., :3])
    if pixels.shape[2] == 1:
        return np.broadcast_to(pixels, (*pixels.shape[:2], 3))
    return pixels[..., ::-1] if bgr else pixels


def _to_uint8(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype.type is np.uint8:
        return pixels
    if pixels.dtype.type is np.uint16:
        return (pixels >> 8).astype(np.uint8)
    if pixels.dtype.kind != "f":
        raise TypeError(f"image must be uint8, uint16 or float, got {pixels.dtype}")
    low, high = pixels.min(), pixels.max()
    # Bicubic resizing overshoots a little. Much more means 0..255, or normalised for a network.
    if not (low >= -0.25 and high <= 1.25):
        raise ValueError(f"a float image must lie in [0, 1], got values from {low} to {high}")
    result = np.empty_like(pixels, np.uint8)
    band = max(_CONVERTED_PIXELS // pixels.shape[1], 1)
    for top in range(0, len(pixels), band):
        scaled = np.multiply(pixels[top : top + band], 255, dtype=np.float32)
        result[top : top + band] = np.rint(scaled, out=scaled).clip(0, 255, out=scaled)
    return result
