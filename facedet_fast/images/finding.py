"""Which of the files in a folder are pictures."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from facedet_fast.images.opening import RAW_SUFFIXES, open_image


def _suffixes(names: str) -> frozenset[str]:
    return frozenset(f".{name}" for name in names.split())


# What labelling tools and browsers open. A picture in another format is often the original of one.
COMMON_SUFFIXES = _suffixes("avif bmp gif jfif jpe jpeg jpg mpo pgm png ppm tif tiff webp")
# Those that cannot be read are listed too, so that they are reported and not passed over.
IMAGE_SUFFIXES = (
    COMMON_SUFFIXES
    | RAW_SUFFIXES
    | _suffixes("heic heics heif heifs hif avifs j2c j2k jp2 jpc jpf jpx jif jps pjp pjpeg")
    | _suffixes("apng dds dib ico pbm pcx pfm pnm psd qoi ras sgi tga")
    | _suffixes("bpg exr hdp hdr jxl jxr pam psb wdp xcf")
)
# Known to be something else, so not worth opening.
_OTHER_SUFFIXES = (
    _suffixes("aae cache cfg csv data db htm html ini json jsonl log md names tsv txt xml xmp")
    | _suffixes("yaml yml js css svg py pyc ipynb sh doc docx pdf xlsx gz tar zip labels")
    | _suffixes("mat npy npz onnx pkl pt pth safetensors avi m4v mkv mov mp3 mp4 wav webm")
)
# Formats with a signature. Pillow takes many other files for an image of some rare kind.
_UNMISTAKABLE_FORMATS = "AVIF", "GIF", "HEIF", "JPEG", "JPEG2000", "MPO", "PNG", "TIFF", "WEBP"


def find_images(folder: Path, on_error: Callable[[OSError], None] | None = None) -> list[Path]:
    """Return the pictures in and below `folder`, in order.

    A picture has an image format's suffix, or else an unknown suffix and an image inside.
    Hidden files and folders are left out. Linked folders are followed, each once.

    Args:
        folder: where to look.
        on_error: is given the error of each folder that cannot be listed.

    Raises:
        OSError: for such a folder, without `on_error`.

    Example:
        >>> detector(find_images(Path("holiday")))
    """
    return sorted(Path(file.path) for file in _walk(folder, on_error) if _is_picture(file))


def files_in(folder: Path, *suffixes: str) -> list[Path]:
    """Return the files with one of the lower-case `suffixes`, found as `find_images` finds its."""
    return sorted(Path(file.path) for file in _walk(folder, None) if _suffix(file) in suffixes)


def _suffix(file: os.DirEntry[str]) -> str:
    return os.path.splitext(file.name)[1].lower()


def _is_picture(file: os.DirEntry[str]) -> bool:
    suffix = _suffix(file)
    if suffix in IMAGE_SUFFIXES or suffix in _OTHER_SUFFIXES:
        return suffix in IMAGE_SUFFIXES
    if not os.path.isfile(file.path):
        # A broken link may have been a folder of pictures, on a disk that is not mounted.
        return not suffix and not os.path.exists(file.path)
    try:
        with open_image(file.path) as picture:
            return picture.format in _UNMISTAKABLE_FORMATS
    except (OSError, ValueError):
        return False


def _walk(root: Path, on_error: Callable[[OSError], None] | None) -> Iterator[os.DirEntry[str]]:
    """Yield all but the folders. Links come last, so that a folder goes by its real name."""
    pending = deque([os.fspath(root)])
    seen = set(map(str, root.resolve().parents))  # a link to one of them leads back here
    while pending:
        folder = pending.popleft()
        if (real := os.path.realpath(folder)) in seen:
            continue
        seen.add(real)
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            if on_error is None:
                raise
            on_error(error)
            continue
        for entry in entries:
            if entry.name.startswith(".") or entry.name == "lost+found":
                continue
            if entry.is_symlink() and os.path.isdir(entry.path):
                pending.append(entry.path)
            elif entry.is_dir(follow_symlinks=False):
                pending.appendleft(entry.path)
            else:
                yield entry
