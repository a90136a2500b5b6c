"""Whatever image the caller has, as the upright 8-bit RGB picture that a viewer would show."""

from __future__ import annotations

import io
import threading
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from facedet_fast.images import depth
from facedet_fast.images.arrays import array_as_rgb, is_tensor
from facedet_fast.images.limits import check_size, our_pixel_limit
from facedet_fast.images.opening import EncodedImage, decoding_errors, is_encoded, open_image
from facedet_fast.images.orientation import decode_upright, exif_turn
from facedet_fast.images.transparency import flattened

if TYPE_CHECKING:
    from torch import Tensor

type ImageSource = EncodedImage | Image.Image | np.ndarray | Tensor

_CAMERA_FORMATS = "JPEG", "MPO", "HEIF"
_COPIED_PIXELS = 1 << 21  # at a time, because `tobytes` holds its result twice
_rereading = threading.Lock()  # threads may share one opened picture, and so its file position


def load_pixels(source: ImageSource, *, bgr: bool = False) -> np.ndarray:
    """Return an image as a viewer shows it: upright, on white where transparent, in 8-bit RGB.

    Args:
        source: a path, encoded bytes, an open file, a PIL image, an array ([H,W,C] or [H,W]) or a
            tensor ([C,H,W] or [H,W]) of uint8, uint16, or floats in [0, 1]. Whole numbers are
            scaled by the least bit depth that holds them. The fourth channel of an array or tensor
            is ignored.
        bgr: says that an array or tensor is in OpenCV's order.

    Returns:
        uint8 [H,W,3], not necessarily contiguous. A uint8 array or tensor is not copied.

    Raises:
        OSError: if the file cannot be opened.
        ValueError: if the image is damaged, empty, over `MAX_PIXELS`, or of a wrong shape or range.
        TypeError: for any other type or dtype.

    Example:
        >>> load_pixels("portrait.heic").shape
        (4032, 3024, 3)
    """
    if isinstance(source, np.ndarray):
        return array_as_rgb(source, bgr, channels_first=False)
    if is_tensor(source):
        pixels = source.detach().cpu()
        pixels = pixels.float() if pixels.is_floating_point() else pixels
        return array_as_rgb(pixels.numpy(), bgr, channels_first=True)
    if is_encoded(source) and not bgr:
        with open_image(source) as picture:
            return decode_pixels(picture)
    return pixels_of(_opaque_picture(source, bgr))


def load_image(source: ImageSource, *, bgr: bool = False) -> Image.Image:
    """As `load_pixels`, but return a picture in mode RGB. It may be `source` itself."""
    if isinstance(source, np.ndarray) or is_tensor(source):
        return Image.fromarray(load_pixels(source, bgr=bgr))
    picture = _opaque_picture(source, bgr)
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def _opaque_picture(source: object, bgr: bool) -> Image.Image:
    """Return the picture in RGB, or in RGBA with nothing transparent."""
    if bgr:
        raise ValueError(f"bgr=True is for arrays and tensors, got {type(source).__name__}")
    if isinstance(source, Image.Image):
        check_size(*source.size)
        with decoding_errors(getattr(source, "filename", "") or "PIL image"), our_pixel_limit():
            return as_seen(source)
    if is_encoded(source):
        with open_image(source) as picture:
            return as_seen(picture)
    raise TypeError(
        "image must be a path, encoded bytes, an open file, a PIL image, a NumPy array or a "
        f"tensor, got {type(source).__name__}"
    )


def as_seen(picture: Image.Image) -> Image.Image:
    """Decode the current frame as a viewer shows it, in RGB or in opaque RGBA."""
    if depth.is_deep_colour(picture) and picture.tell() == 0:
        upright = _decode_deep_colour(picture)
    else:
        upright = decode_upright(picture)
    if depth.is_deep_grey(upright):
        upright = depth.deep_grey_as_bytes(upright, depth.is_white_is_zero(picture))
    if upright.has_transparency_data:
        return flattened(upright)
    return upright if upright.mode == "RGB" else upright.convert("RGB")


def decode_pixels(picture: Image.Image) -> np.ndarray:
    """As `pixels_of(as_seen(picture))`, for a picture that is just opened, and of no further use.

    A camera's formats are decoded straight into the array: a copy would take as long again.
    """
    if picture.mode != "RGB" or picture.format not in _CAMERA_FORMATS:
        return pixels_of(as_seen(picture))
    words = np.zeros(picture.size[::-1], np.uint32)
    target = Image.frombuffer("RGBX", picture.size, words, "raw", "RGBX", 0, 1)
    picture.im = target.im
    picture.load()
    if picture.im is not target.im or picture.size != target.size:
        raise ValueError("the picture does not decode as its header describes it")
    upright = np.ascontiguousarray(exif_turn(picture).of_pixels(words))
    return upright[..., None].view(np.uint8)[..., :3]


def _decode_deep_colour(picture: Image.Image) -> Image.Image:
    """Leave `picture` undecoded, or its low bits would be gone for a second call."""
    file = picture.fp  # type: ignore[attr-defined]
    if file is None:
        raise ValueError("the picture's file is closed")
    with _rereading:
        file.seek(0)
        data = file.read()
    if picture.format != "PPM":  # which Pillow decodes in Python, a value at a time
        high_bytes = decode_upright(Image.open(io.BytesIO(data)))
        colours = high_bytes.getextrema()[:3]
        if max(high for _, high in colours) >= 128:  # type: ignore[misc]
            return high_bytes  # all 16 bits are in use
    return depth.rescaled_deep_colour(data)


def pixels_of(picture: Image.Image) -> np.ndarray:
    """Pillow holds four bytes a pixel. Keeping them takes half the time of `np.asarray`."""
    width, height = picture.size
    layout = "RGBA" if picture.mode == "RGBA" else "RGBX"
    band = max(_COPIED_PIXELS // width, 1)
    if height <= band:
        words = np.frombuffer(picture.tobytes("raw", layout), np.uint8)
        return words.reshape(height, width, 4)[..., :3]
    words = np.empty((height, 4 * width), np.uint8)
    with our_pixel_limit():  # `crop` checks it too
        for top in range(0, height, band):
            data = picture.crop((0, top, width, min(top + band, height))).tobytes("raw", layout)
            words[top : top + band] = np.frombuffer(data, np.uint8).reshape(-1, 4 * width)
    return words.reshape(height, width, 4)[..., :3]
