"""Upright copies of image files, without their metadata."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from facedet_fast.images import open_image
from facedet_fast.images.orientation import NO_TURN, stored_turn
from facedet_fast.privacy.comparing import appearances, shows_the_same
from facedet_fast.privacy.containers import SEPARATORS, with_png_colour
from facedet_fast.privacy.encoding import encode_again, format_of_copy
from facedet_fast.privacy.profiles import anonymous_profile

_LOSSY_FORMATS = "AVIF", "JPEG"


class StrippedCopy(NamedTuple):
    content: bytes
    suffix: str  # for its file: that of the source, unless the format had to change


def strip_metadata(path: Path) -> bytes:
    """Return the image at `path`, upright and with nothing but what a viewer shows.

    The copy has its source's format, but HEIF becomes JPEG, or PNG where it has transparency. An
    upright JPEG, PNG, WebP or GIF keeps its compressed pixels, byte for byte. Every copy is decoded
    and compared with its source.

    Raises:
        OSError: if the file cannot be opened.
        ValueError: if it is damaged, or if no copy would show the same picture.

    Example:
        >>> Path("clean.jpg").write_bytes(strip_metadata(Path("holiday.jpg")))
    """
    return stripped_copy(path).content


def stripped_copy(path: Path) -> StrippedCopy:
    """As `strip_metadata`, with the suffix that suits the copy."""
    data, name = path.read_bytes(), str(path)
    with open_image(data, name) as picture:
        kind, is_heif = format_of_copy(picture), picture.format == "HEIF"
        profile = anonymous_profile(picture.info.get("icc_profile"))
        separate, lossy = SEPARATORS.get(kind), kind in _LOSSY_FORMATS
        is_upright = stored_turn(picture) is NO_TURN
        source = appearances(picture, data, lossy)
    del picture  # a large one takes 800 MB

    if separate and is_upright and not is_heif and not any(one.hides_pixels for one in source):
        # This fails where a decoder recovers from damage, such as a stray marker in a JPEG's scan.
        with suppress(EOFError, IndexError):
            copy = separate(data, profile).picture
            if shows_the_same(copy, source, exactly=True):
                return StrippedCopy(copy, path.suffix)

    with open_image(data, name) as picture:
        copy = encode_again(picture, data)
        if picture.format == "PNG":
            copy = with_png_colour(copy, data)
        if separate:
            copy = separate(copy, profile).picture
    del picture
    if not shows_the_same(copy, source, exactly=not lossy):
        raise ValueError(f"{path}: a copy would not show the same picture, so none is made")
    heif_suffix = ".png" if kind == "PNG" else ".jpg"
    return StrippedCopy(copy, heif_suffix if is_heif else path.suffix)
