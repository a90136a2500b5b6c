"""Writing a file without ever replacing one."""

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
