"""Label files as text, with the line numbers that error messages need."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path


def read_text(path: Path) -> str:
    """Return the text of a UTF-8 file, whatever its line ends."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path}: not UTF-8 text; save it as UTF-8") from error


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield each line that is not blank, stripped, after its number."""
    lines = enumerate(read_text(path).split("\n"), 1)
    return ((number, line.strip()) for number, line in lines if line.strip())


def finite_numbers(fields: Iterable[str | float]) -> list[float]:
    """Return `fields` as numbers, or no numbers unless every one is finite."""
    try:
        values = [float(field) for field in fields]
    except (TypeError, ValueError, OverflowError):
        return []
    return values if all(map(math.isfinite, values)) else []


def parse_flag(value: object, place: str) -> bool:
    """Return a yes-or-no field, which tools write as a number, a word or nothing."""
    word = str(value).strip().lower()
    if word in ("1", "1.0", "true", "yes"):
        return True
    if word in ("0", "0.0", "false", "no", "", "none", "unspecified"):
        return False
    raise ValueError(f"{place}: expected 0 or 1, got {value!r}")


def parse_angle(value: str | float | None, place: str) -> float:
    """Return a box's rotation in degrees, or 0 where none is given."""
    if not (degrees := finite_numbers([value or 0])):
        raise ValueError(f"{place}: expected the rotation in degrees, got {value!r}")
    return degrees[0]
