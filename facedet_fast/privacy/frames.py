"""The frames or pages of a file at their full depth: what a copy must keep."""

from collections.abc import Iterator

import numpy as np
from PIL import ExifTags, Image, ImageSequence

from facedet_fast.images import check_size, depth
from facedet_fast.images.orientation import decode_upright
from facedet_fast.images.transparency import as_rgba

_TAG = ExifTags.Base
_REDUCED_RESOLUTION = 1  # a bit of NewSubfileType
_SIGNED = 2  # a SampleFormat


def frames_of(picture: Image.Image) -> Iterator[Image.Image]:
    """Move `picture` to each frame or page in turn, but for those that the file calls previews."""
    if picture.format == "HEIF" and getattr(picture, "n_frames", 1) > 1:
        raise ValueError("cannot strip a HEIF file of several pictures; export them one a file")
    if picture.format in ("MPO", "HEIF"):  # an MPO's others are previews and gain maps
        yield picture
        return
    for frame in ImageSequence.Iterator(picture):
        tags = depth.tiff_tags(frame)
        is_preview = tags.get(_TAG.NewSubfileType, 0) & _REDUCED_RESOLUTION
        if is_preview and frame.tell():
            continue
        if is_preview and _TAG.SubIFDs in tags:
            raise ValueError("cannot strip this TIFF, of which only a preview can be read")
        check_size(*frame.size)
        yield frame


def upright_frame(frame: Image.Image) -> Image.Image:
    """Decode a frame, with deep grey as it will be written: from black at 0 to white at the top."""
    upright = decode_upright(frame)
    tags = depth.tiff_tags(frame)
    if not (tags and depth.is_deep_grey(frame)):
        return upright
    bits = tags[_TAG.BitsPerSample][0]
    if frame.mode == "I" and (bits, tags.get(_TAG.SampleFormat)) != (32, (_SIGNED,)):
        raise ValueError(f"cannot strip this kind of {bits}-bit TIFF; convert it to PNG first")
    levels = np.asarray(upright)
    if bits == 12:
        levels = levels << 4 | levels >> 8
    if depth.is_white_is_zero(frame):
        levels = 1 - levels if frame.mode == "F" else 0xFFFF - levels
    return Image.fromarray(levels.astype(levels.dtype.newbyteorder("=")))


def deep_frame(frame: Image.Image, data: bytes) -> np.ndarray:
    """Decode a frame of 16-bit colour as upright uint16 [H,W,C]."""
    return np.ascontiguousarray(depth.deep_colour_levels(frame, data))


def hides_pixels(pixels: np.ndarray) -> bool:
    """Whether there is more than one colour where the last channel of [H,W,C], alpha, is 0."""
    hidden = pixels[pixels[..., -1] == 0]
    return bool((hidden != hidden[:1]).any())


def without_hidden_pixels(pixels: np.ndarray) -> np.ndarray:
    """Return [H,W,C] with zeros wherever its last channel, alpha, is 0."""
    return pixels * (pixels[..., -1:] != 0)


def pixels_with_alpha(frame: Image.Image) -> np.ndarray | None:
    """Return a decoded frame as LA or RGBA, or None if it has no way to hide pixels."""
    # A single transparent level can hide nothing, and converting would cut it to 8 bits.
    if not frame.has_transparency_data or depth.is_deep_grey(frame):
        return None
    return np.asarray(frame if frame.mode == "LA" else as_rgba(frame))
