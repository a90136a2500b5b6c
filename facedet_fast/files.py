"""Writing files, so that a final name never holds part of one."""

import os
from pathlib import Path


def write_new_file(path: Path, content: bytes) -> Path:
    """Write `content` to `path`, or with `-2` and so on added to its stem if that is taken."""
    path.parent.mkdir(parents=True, exist_ok=True)
    free, number = path, 1
    while True:
        try:
            with free.open("xb") as file:
                file.write(content)
            return free
        except FileExistsError:
            number += 1
            free = path.with_stem(f"{path.stem}-{number}")


def replace_file(path: Path, content: bytes) -> None:
    """Write `content` to `path`. A failure or a kill leaves what was there before."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
