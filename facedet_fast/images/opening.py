"""Opening an image file as it is stored, with errors that name it."""

import io
import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import IO, Any, TypeGuard

from PIL import Image, UnidentifiedImageError

from facedet_fast.images.limits import check_size, lift_avif_limit, our_pixel_limit

# Most are TIFF files, of which Pillow would quietly read only the small preview.
RAW_SUFFIXES = frozenset(
    f".{name}"
    for name in (
        *("3fr", "arw", "cr2", "cr3", "crw", "dcr", "dng", "erf", "fff", "gpr", "iiq", "k25"),
        *("kdc", "mef", "mos", "mrw", "nef", "nrw", "orf", "pef", "raf", "raw", "rw2", "rwl"),
        *("sr2", "srf", "srw", "x3f"),
    )
)
# The ways in which Pillow's parsers fail on bad bytes.
DAMAGE = (
    *(OSError, SyntaxError, EOFError, LookupError, TypeError, RuntimeError, ArithmeticError),
    *(AssertionError, struct.error, zlib.error),
)
UNREADABLE_METADATA = *DAMAGE, ValueError, Warning  # a host program may have made warnings errors

type EncodedImage = str | os.PathLike[str] | bytes | IO[bytes]


def is_file(source: object) -> TypeGuard[IO[bytes]]:
    """Whether `source` is an open file, or reads like one."""
    return hasattr(source, "read") and not isinstance(source, os.PathLike)


def is_encoded(source: object) -> TypeGuard[EncodedImage]:
    """Whether `source` is a path, a file's content or an open file."""
    return isinstance(source, (str, os.PathLike, bytes, bytearray, memoryview)) or is_file(source)


@contextmanager
def open_encoded(source: EncodedImage) -> Iterator[tuple[IO[bytes], str]]:
    """Yield a file that can seek, at its start, and a name for errors. The caller's stays open."""
    opened: Any
    if isinstance(source, str | os.PathLike):
        opened, name = open(source, "rb"), os.fsdecode(source)  # noqa: SIM115
    elif is_file(source):
        if not isinstance(source.read(0), bytes):
            raise TypeError('an image file must be opened in binary mode, with "rb"')
        given = getattr(source, "name", None)
        opened, name = nullcontext(source), given if isinstance(given, str) else "image file"
    else:
        opened, name = io.BytesIO(source), "image bytes"  # type: ignore[arg-type]
    with opened as file:
        if hasattr(file, "seekable") and file.seekable():
            file.seek(0)
            yield file, name
        else:
            yield io.BytesIO(file.read()), name


@contextmanager
def open_image(source: EncodedImage, name: str = "") -> Iterator[Image.Image]:
    """Yield the picture in a file or in encoded bytes, not yet decoded.

    Args:
        source: a path, a file's content, or an open file.
        name: what errors call it; by default, its path.

    Raises:
        OSError: if the file cannot be opened.
        ValueError: if it is no picture or is too large, or for any failure to decode it inside.

    Example:
        >>> with open_image("a.heic") as picture:
        ...     print(picture.format)
    """
    with (
        open_encoded(source) as (file, own_name),
        decoding_errors(name := name or own_name),
        our_pixel_limit(),
    ):
        if os.path.splitext(name)[1].lower() in RAW_SUFFIXES:
            raise ValueError("cannot read camera raw files; export it as JPEG first")
        picture = _identify(file)
        check_size(*picture.size)
        lift_avif_limit(picture)
        yield picture


@contextmanager
def decoding_errors(name: str) -> Iterator[None]:
    """Turn the many ways in which Pillow fails on a bad file into a `ValueError` that names it."""
    try:
        yield
    except UnidentifiedImageError as error:
        raise ValueError(f"{name}: not an image in a format that we read") from error
    except (ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"{name}: {str(error).strip()}") from error
    except ModuleNotFoundError as error:  # in the small install
        raise ValueError(f"{name}: needs {error.name}, which is not installed") from error
    except DAMAGE as error:
        raise ValueError(f"{name}: damaged image ({str(error).strip()})") from error


def _identify(file: IO[bytes]) -> Image.Image:
    try:
        return Image.open(file)
    except UnidentifiedImageError as unidentified:
        # Not registered with Pillow: the import takes 14 ms, and the registry is the host's.
        from pi_heif import HeifImageFile  # type: ignore[import-untyped]

        file.seek(0)
        try:
            return HeifImageFile(file)
        except SyntaxError:
            raise unidentified from None
