"""Pictures of more than 8 bits a channel, which Pillow clips if grey and truncates if colour."""

import io
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from facedet_fast.images.arrays import HIGHEST_FLOAT, bit_depth, fractions_as_bytes, highest_bytes
from facedet_fast.images.orientation import stored_turn

_TAG = ExifTags.Base
_WHITE_IS_ZERO, _SEPARATE_PLANES, _PREMULTIPLIED_ALPHA = 0, 2, 1


def tiff_tags(picture: Image.Image) -> Any:
    """Return the tags of a TIFF's current page, and none for another picture."""
    return getattr(picture, "tag_v2", {})


def is_deep_grey(picture: Image.Image) -> bool:
    return picture.mode.startswith(("I", "F"))


def is_white_is_zero(picture: Image.Image) -> bool:
    """Whether a deep grey TIFF is stored as a negative. Pillow inverts only those of 8 bits."""
    return tiff_tags(picture).get(_TAG.PhotometricInterpretation) == _WHITE_IS_ZERO


def deep_grey_as_bytes(picture: Image.Image, white_is_zero: bool) -> Image.Image:
    """Return a picture of mode I, I;16 or F in mode L, or LA if one level is transparent."""
    stored = np.asarray(picture)
    low, high = stored.min(), stored.max()
    if picture.mode == "F" and not HIGHEST_FLOAT < high < 2**32:
        grey = fractions_as_bytes(stored)
    elif low < 0:
        raise ValueError(f"image has negative pixels, down to {low}")
    else:
        levels = np.rint(stored).astype(np.uint32) if picture.mode == "F" else stored
        if white_is_zero and bit_depth(levels) == 16:  # then its unused bits are ones
            levels, white_is_zero = 0xFFFF - levels, False
        grey = highest_bytes(levels, bit_depth(levels))
    result = Image.fromarray(255 - grey if white_is_zero else grey)
    if (transparent := picture.info.get("transparency")) is not None:
        result.putalpha(Image.fromarray(stored != transparent))
    return result


def is_deep_colour(picture: Image.Image) -> bool:
    """Whether a picture that is not yet decoded has 16 bits in each of several channels."""
    tiles = getattr(picture, "tile", None)
    if not tiles or is_deep_grey(picture):
        return False
    decoder, _, _, arguments = tiles[0]
    if picture.format == "PNG":
        return arguments.endswith(";16B")
    if picture.format == "PPM":
        return decoder == "ppm" and picture.mode == "RGB" and arguments[1] > 255
    return tiff_tags(picture).get(_TAG.BitsPerSample, ())[:1] == (16,)


def deep_colour_levels(picture: Image.Image, data: bytes) -> np.ndarray:
    """Decode `data`, opened as the undecoded deep-colour `picture`, to upright uint16 [H,W,C]."""
    if picture.format == "PPM":
        _, _, offset, (_, white) = picture.tile[0]  # type: ignore[attr-defined]
        shape = picture.height, picture.width, 3
        levels = np.frombuffer(data, ">u2", np.prod(shape), offset).reshape(shape)
        return (np.minimum(levels, white).astype(np.uint32) * 0xFFFF // white).astype(np.uint16)
    import imagecodecs

    turn = stored_turn(picture)
    if picture.format == "PNG":
        return turn.of_pixels(imagecodecs.png_decode(data))
    levels = imagecodecs.tiff_decode(data, index=picture.tell())
    if tiff_tags(picture).get(_TAG.PlanarConfiguration) == _SEPARATE_PLANES:
        levels = np.moveaxis(levels, 0, -1)
    return turn.of_pixels(levels)


def rescaled_deep_colour(data: bytes) -> Image.Image:
    """Decode a file of deep colour, upright, in the 8 highest bits that its values use."""
    picture = Image.open(io.BytesIO(data))
    levels = deep_colour_levels(picture, data)
    if picture.format == "TIFF":
        mode = picture.mode
        if tiff_tags(picture).get(_TAG.ExtraSamples) == (_PREMULTIPLIED_ALPHA,):
            mode = "RGBa"
    else:
        mode = {2: "LA", 3: "RGB", 4: "RGBA"}[levels.shape[2]]
    channels = np.moveaxis(levels, -1, 0)[: Image.getmodebands(mode)]
    colour_bits = bit_depth(channels[:-1] if mode[-1] in "Aa" else channels)
    # Alpha may be as deep as the colours, or fill its 16 bits.
    bands = [highest_bytes(one, max(colour_bits, bit_depth(one))) for one in channels]
    return Image.frombytes(mode, levels.shape[1::-1], np.dstack(bands).tobytes())
