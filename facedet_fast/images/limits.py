"""The largest picture that we read, which is larger than Pillow's own default."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from PIL import Image

MAX_PIXELS = 250_000_000  # phones take 200 megapixels

_ours_applies = ContextVar("facedet_fast_pixel_limit", default=False)


def check_size(width: int, height: int) -> None:
    """Raise `ValueError` for a picture that is empty, or has more than `MAX_PIXELS`."""
    if width * height > MAX_PIXELS:
        raise ValueError(f"image is {width}x{height}, over the limit of {MAX_PIXELS:,} pixels")
    if width * height == 0:
        raise ValueError(f"image is empty: {width}x{height}")


@contextmanager
def our_pixel_limit() -> Iterator[None]:
    """Make Pillow apply `MAX_PIXELS` in place of its own limit, in this thread only."""
    token = _ours_applies.set(True)
    try:
        yield
    finally:
        _ours_applies.reset(token)


class _AvifDecoder:
    """Pillow's AVIF decoder, with our limit in place of the one that its plugin passes."""

    def __init__(self, decoder: Any) -> None:
        self._decoder = decoder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._decoder, name)

    def get_frame(self, index: int, *limit: int) -> Any:
        return self._decoder.get_frame(index, *(MAX_PIXELS for _ in limit))  # not all pass one


def lift_avif_limit(picture: Any) -> None:
    """Let an AVIF that we opened decode, as its plugin would stop at half of Pillow's limit."""
    if picture.format == "AVIF" and hasattr(picture, "_decoder"):
        picture._decoder = _AvifDecoder(picture._decoder)


def _wrap_pillows_check() -> None:
    """Pillow's limit is one global, which its JPEG and TIFF plugins read while they parse a header.

    To raise it, even for a moment, would unguard the host program's other threads. So its check is
    wrapped, and does for every other caller exactly what it did.
    """
    pillows_check = getattr(Image, "_decompression_bomb_check", None)
    if pillows_check is None:
        return

    def check(size: tuple[int, int], *arguments: Any, **options: Any) -> None:
        if _ours_applies.get():
            check_size(max(size[0], 1), max(size[1], 1))
        else:
            pillows_check(size, *arguments, **options)

    Image._decompression_bomb_check = check


_wrap_pillows_check()
