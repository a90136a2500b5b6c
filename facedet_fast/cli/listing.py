"""The pictures that a command's PATH arguments name."""

from collections.abc import Callable
from functools import cache
from pathlib import Path


def pictures_at(
    path: Path, outputs: Path | None = None, on_error: Callable[[Exception], None] | None = None
) -> list[Path]:
    """Return the file `path`, or the pictures in that folder but for the command's own `outputs`.

    A folder without pictures, or one that cannot be listed, is an error: raised, or given to
    `on_error`.
    """
    from facedet_fast.images import find_images

    if not path.is_dir():
        return [path]
    found = find_images(path, on_error)
    if outputs and not path.resolve().is_relative_to(written := outputs.resolve()):
        real_folder = cache(Path.resolve)
        found = [file for file in found if not real_folder(file.parent).is_relative_to(written)]
    if not found:
        error = ValueError(f"{path}: holds no images")
        if on_error is None:
            raise error
        on_error(error)
    return found
