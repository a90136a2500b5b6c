"""Encoding a picture again, upright, from nothing but its pixels."""

import io
from typing import Any

import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin

from facedet_fast.images import depth
from facedet_fast.images.orientation import decode_upright, stored_turn
from facedet_fast.privacy.frames import (
    deep_frame,
    frames_of,
    hides_pixels,
    pixels_with_alpha,
    upright_frame,
    without_hidden_pixels,
)
from facedet_fast.privacy.profiles import anonymous_profile

_TAG = ExifTags.Base
_OPTIONS: dict[str | None, dict[str, Any]] = {
    "AVIF": {"quality": 100, "subsampling": "4:4:4"},
    "BMP": {},
    "JPEG": {"quality": 95, "subsampling": "4:4:4"},
    "PNG": {},
    "PPM": {},
    "TIFF": {"compression": "tiff_adobe_deflate"},
    "WEBP": {"lossless": True, "exact": True, "quality": 25},  # here, quality is effort
}
_JPEG_BLOCK = 8


def format_of_copy(picture: Image.Image) -> str | None:
    """Return the picture's own format, but for HEIF, which pi-heif can only read."""
    if picture.format == "HEIF":
        return "PNG" if picture.has_transparency_data else "JPEG"
    return "JPEG" if picture.format == "MPO" else picture.format


def encode_again(picture: Image.Image, data: bytes) -> bytes:
    """Return the frames of `picture`, freshly opened from `data`, in `format_of_copy`."""
    if isinstance(picture, JpegImagePlugin.JpegImageFile):
        return _encode_jpeg(picture)
    kind = format_of_copy(picture)
    if kind not in _OPTIONS:
        raise ValueError(f"cannot strip this {picture.format} file; convert it to PNG first")
    frames: list[Image.Image] = []
    deep: list[bytes] = []
    for frame in frames_of(picture):
        if depth.is_deep_colour(frame):
            deep.append(_encode_deep_colour(frame, data))
        else:
            frames.append(_bare_frame(frame))
        if deep and len(deep) + len(frames) > 1:
            raise ValueError("cannot strip several pages with 16-bit colour; save them one a file")
    return deep[0] if deep else _encode_frames(frames, kind, picture.info)


def _encode_jpeg(picture: JpegImagePlugin.JpegImageFile) -> bytes:
    """Use the file's own tables and channels, so that most rounding repeats."""
    turn = stored_turn(picture)
    channels = bytes(channel[0] for channel in picture.layer)
    is_rgb = channels == b"RGB" or picture.info.get("adobe_transform") == 0
    if picture.mode == "RGB" and not is_rgb:
        picture.draft("YCbCr", None)
    tables = [np.reshape(table, (8, 8)) for table in picture.quantization.values()]
    tables = [table.T if turn.exchanges_axes else table for table in tables]
    # An edge that cuts through blocks shifts them all once it is mirrored, so no rounding repeats.
    shifted_x = turn.mirrors_x and picture.width % _JPEG_BLOCK
    shifted_y = turn.mirrors_y and picture.height % _JPEG_BLOCK
    if shifted_x or shifted_y:
        tables[0] = np.maximum(tables[0] // 4, 1)
    tables[1:] = [np.maximum(table // 4, 1) for table in tables[1:]]  # colour is resampled
    encoded = io.BytesIO()
    qtables = [table.ravel().tolist() for table in tables]
    decode_upright(picture).save(encoded, "JPEG", qtables=qtables, subsampling=0, keep_rgb=is_rgb)
    return encoded.getvalue()


def _bare_frame(frame: Image.Image) -> Image.Image:
    """Return a frame upright, as a new image that knows nothing of its file."""
    bare, kept = upright_frame(frame), ["duration", "transparency"]
    if (pixels := pixels_with_alpha(bare)) is not None and hides_pixels(pixels):
        bare, kept = Image.fromarray(without_hidden_pixels(pixels)), ["duration"]
    else:
        bare = bare.copy()
    bare.info = {key: frame.info[key] for key in kept if key in frame.info}
    bare.info["icc_profile"] = anonymous_profile(frame.info.get("icc_profile"))
    return bare


def _encode_frames(frames: list[Image.Image], kind: str | None, info: dict[Any, Any]) -> bytes:
    first, *rest = frames
    options = dict(_OPTIONS[kind])
    if kind != "TIFF":  # whose pages each take their own
        options["icc_profile"] = first.info["icc_profile"]
    if rest:
        durations = [frame.info.get("duration", 0) for frame in frames]
        options |= {"save_all": True, "append_images": rest, "duration": durations}
        options["loop"] = info.get("loop", 0)
    encoded = io.BytesIO()
    first.save(encoded, kind, **options)
    return encoded.getvalue()


def _encode_deep_colour(frame: Image.Image, data: bytes) -> bytes:
    """Pillow would cut each channel to 8 bits."""
    levels = deep_frame(frame, data)
    if frame.format == "PPM":
        return b"P6\n%d %d\n65535\n" % frame.size + levels.astype(">u2").tobytes()
    import imagecodecs

    if frame.mode == "RGBA":
        levels = without_hidden_pixels(levels)
    if frame.format == "PNG":
        return bytes(imagecodecs.png_encode(levels))
    tags = depth.tiff_tags(frame)
    return bytes(
        imagecodecs.tiff_encode(
            levels,
            photometric=tags[_TAG.PhotometricInterpretation],
            extrasample=tags.get(_TAG.ExtraSamples, [None])[0],
            compression="deflate",
            predictor=True,
            iccprofile=anonymous_profile(frame.info.get("icc_profile")),
        )
    )
