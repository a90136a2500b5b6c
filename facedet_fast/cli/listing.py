"""The files that a command's PATH arguments name."""

from collections.abc import Callable
from pathlib import Path


def files_at(path: Path, search: Callable[[Path], list[Path]], outputs: Path | None) -> list[Path]:
    """Return the file `path`, or what `search` finds in that folder but outside `outputs`."""
    if not path.is_dir():
        return [path]
    found = search(path)
    if outputs and path.resolve() in outputs.resolve().parents:
        return [file for file in found if outputs.resolve() not in file.resolve().parents]
    return found
