"""Upright copies of image files, without their metadata."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence, JpegImagePlugin

from facedet_fast.images import check_size
from facedet_fast.privacy.containers import SEPARATORS, with_png_colour
from facedet_fast.privacy.opening import opened
from facedet_fast.privacy.profiles import anonymous_profile

_TAG = ExifTags.Base
_OPTIONS: dict[str | None, dict[str, Any]] = {
    "AVIF": {"quality": 100, "subsampling": "4:4:4"},
    "BMP": {},
    "PNG": {},
    "PPM": {},
    "TIFF": {"compression": "tiff_adobe_deflate"},
    "WEBP": {"lossless": True, "exact": True, "quality": 25},  # here, quality is effort
}
# For each EXIF orientation: the steps along the stored rows and columns, before any transpose.
_STEPS = {2: (1, -1), 3: (-1, -1), 4: (-1, 1), 6: (-1, 1), 7: (-1, -1), 8: (1, -1)}


def strip_metadata(path: Path) -> bytes:
    """Return the image at `path` in its own format, upright and with nothing but the picture.

    An upright JPEG, PNG, WebP or GIF keeps its compressed pixels, byte for byte.
    """
    with opened(path) as picture:
        data = path.read_bytes()
        orientation = picture.getexif().get(_TAG.Orientation, 1)
        profile = anonymous_profile(picture.info.get("icc_profile"))
        separate = SEPARATORS.get(picture.format)
        if separate and orientation not in range(2, 9):
            return separate(data, profile).picture
        check_size(*picture.size)
        if isinstance(picture, JpegImagePlugin.JpegImageFile):
            encoded = _turn_jpeg(picture, orientation)
        elif _is_deep_colour(picture, data):
            encoded = _encode_deep_colour(picture, data, orientation, profile)
        else:
            encoded = _encode(picture, profile)
        if picture.format == "PNG":
            encoded = with_png_colour(encoded, data)
        return separate(encoded, profile).picture if separate else encoded


def _turn_jpeg(picture: JpegImagePlugin.JpegImageFile, orientation: int) -> bytes:
    """Encode again with the file's own tables and channels, so that most rounding repeats."""
    channels = bytes(channel[0] for channel in picture.layer)
    is_rgb = channels == b"RGB" or picture.info.get("adobe_transform") == 0
    if picture.mode == "RGB" and not is_rgb:
        picture.draft("YCbCr", None)
    tables = [np.reshape(table, (8, 8)) for table in picture.quantization.values()]
    tables = [table.T if orientation > 4 else table for table in tables]
    # An edge that cuts through blocks shifts them all once it is mirrored, so no rounding repeats.
    steps = zip(_STEPS.get(orientation, (1, 1)), picture.size[::-1], strict=True)
    shifted = any(step < 0 and side % 8 for step, side in steps)
    tables[0] = np.maximum(tables[0] // 4, 1) if shifted else tables[0]
    tables[1:] = [np.maximum(table // 4, 1) for table in tables[1:]]  # colour is resampled
    encoded = io.BytesIO()
    qtables = [table.ravel().tolist() for table in tables]
    upright = ImageOps.exif_transpose(picture)
    upright.save(encoded, "JPEG", qtables=qtables, subsampling=0, keep_rgb=is_rgb)
    return encoded.getvalue()


def _encode(picture: Image.Image, profile: bytes | None) -> bytes:
    if picture.format not in _OPTIONS:
        raise ValueError(f"cannot strip the {picture.format} format; convert it to PNG first")
    first, *rest = frames = list(_bare_frames(picture))
    options = _OPTIONS[picture.format] | {"icc_profile": profile}
    if rest:
        durations = [frame.info.get("duration", 0) for frame in frames]
        options |= {"save_all": True, "append_images": rest, "duration": durations}
        options["loop"] = picture.info.get("loop", 0)
    encoded = io.BytesIO()
    first.save(encoded, picture.format, **options)
    return encoded.getvalue()


def _bare_frames(picture: Image.Image) -> Iterator[Image.Image]:
    """Yield each frame or page upright, as a new image that knows nothing of its file."""
    longest = max(picture.size)
    for frame in ImageSequence.Iterator(picture):
        if frame.tell() and _is_thumbnail(frame, longest):
            continue
        check_size(*frame.size)
        bare = ImageOps.exif_transpose(frame).copy()
        bare.info = {
            key: bare.info[key] for key in ("transparency", "duration") if key in bare.info
        }
        yield bare


def _is_thumbnail(page: Image.Image, longest: int) -> bool:
    reduced = getattr(page, "tag_v2", {}).get(_TAG.NewSubfileType, 0) & 1
    return bool(reduced) or 2 * max(page.size) <= longest


def _is_deep_colour(picture: Image.Image, data: bytes) -> bool:
    """Whether this has 16 bits in each of several channels, which Pillow would cut to 8."""
    if picture.format == "PNG":
        return data[24] == 16 and data[25] != 0
    return getattr(picture, "tag_v2", {}).get(_TAG.BitsPerSample, ())[:2] == (16, 16)


def _encode_deep_colour(
    picture: Image.Image, data: bytes, orientation: int, profile: bytes | None
) -> bytes:
    import imagecodecs

    tags, longest = dict(getattr(picture, "tag_v2", {})), max(picture.size)
    pages = ImageSequence.Iterator(picture)
    if any(page.tell() and not _is_thumbnail(page, longest) for page in pages):
        raise ValueError("cannot strip several pages of 16-bit colour; save them one a file")
    pixels = imagecodecs.tiff_decode(data) if tags else imagecodecs.png_decode(data)
    if tags.get(_TAG.PlanarConfiguration) == 2:
        pixels = np.moveaxis(pixels, 0, -1)
    down, across = _STEPS.get(orientation, (1, 1))
    pixels = pixels[::down, ::across]
    pixels = np.ascontiguousarray(pixels.swapaxes(0, 1) if orientation in range(5, 9) else pixels)
    if not tags:
        return bytes(imagecodecs.png_encode(pixels))
    return bytes(
        imagecodecs.tiff_encode(
            pixels,
            photometric=tags[_TAG.PhotometricInterpretation],
            extrasample=tags.get(_TAG.ExtraSamples, [None])[0],
            compression="deflate",
            predictor=True,
            iccprofile=profile,
        )
    )
