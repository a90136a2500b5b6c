"""Groups from a user's CSV file: a row for each face, or for each photograph."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from facedet_fast.datasets.photograph import Photograph
from facedet_fast.datasets.text import read_text
from facedet_fast.evaluation.groups import Grouping
from facedet_fast.evaluation.names import PhotographNames

_FILE_COLUMNS = "file", "filename", "file_name", "path", "image"
_FACE_COLUMN = "face"
_Row = tuple[int, list[str]]  # a line number, and the cells


def read_groups(path: Path, photographs: Sequence[Photograph]) -> list[Grouping]:
    """A grouping for each column that has a heading, besides `file` and `face`.

    `file` names a photograph. `face`, if there is such a column, is the 0-based position of a face
    in that photograph's labels. An empty cell is no label, and letter case makes no new group.
    """
    headings, rows = _read_table(path)
    keys = [_key(heading) for heading in headings]
    file_column = next(keys.index(name) for name in _FILE_COLUMNS if name in keys)
    per_face = _FACE_COLUMN in keys
    labels: dict[int, dict[int, str]] = {
        column: {}
        for column, key in enumerate(keys)
        if key and key not in (*_FILE_COLUMNS, _FACE_COLUMN)
    }
    find = cache(PhotographNames(photographs).find)
    starts = np.cumsum([0, *(len(one.boxes) if per_face else 1 for one in photographs)])
    for number, cells in rows:
        try:
            if len(cells) <= max([file_column, *labels]) or any(cells[len(headings) :]):
                raise ValueError(f"expected {len(headings)} cells, got {len(cells)}")
            cells += [""] * (len(headings) - len(cells))
            index = find(cells[file_column])
            face = _position(cells[keys.index(_FACE_COLUMN)], photographs[index]) if per_face else 0
            for column, known in labels.items():
                label = cells[column]
                if label and _fold(known.setdefault(starts[index] + face, label)) != _fold(label):
                    earlier = known[starts[index] + face]
                    raise ValueError(
                        f"{headings[column]} is {label!r}, but an earlier row says {earlier!r}"
                        + ("" if per_face else "; for labels of single faces, add a `face` column")
                    )
        except ValueError as error:
            raise ValueError(f"{path}:{number}: {error}") from error
    if not any(labels.values()):
        raise ValueError(f"{path}: holds no group labels beside its `file` and `face` columns")
    return [
        _grouping(headings[column], known, starts[-1], per_face)
        for column, known in labels.items()
        if known
    ]


def _read_table(path: Path) -> tuple[list[str], list[_Row]]:
    """The headings and the rows below them. The heading of the file column shows the separator."""
    lines = read_text(path).split("\n")
    for skipped, line in enumerate(lines):
        for separator in ",;\t|":
            keys = [_key(cell.strip().strip('"')) for cell in line.split(separator)]
            if sum(map(bool, keys)) > 1 and any(key in _FILE_COLUMNS for key in keys):
                (_, headings), *rows = _rows(path, "\n".join(lines[skipped:]), separator, skipped)
                if repeated := next((key for key in keys if key and keys.count(key) > 1), None):
                    raise ValueError(f"{path}:{skipped + 1}: two columns are called {repeated!r}")
                return headings, [row for row in rows if row[1] != headings]
    raise ValueError(f"{path}: expected a row of headings such as `file,face,age` or `file,camera`")


def _rows(path: Path, text: str, separator: str, skipped: int) -> Iterator[_Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            if any(cells := [" ".join(cell.splitlines()).strip() for cell in row]):
                yield skipped + reader.line_num, cells
    except csv.Error as error:
        raise ValueError(f"{path}:{skipped + reader.line_num}: not CSV ({error})") from error


def _position(cell: str, photograph: Photograph) -> int:
    whole = re.fullmatch(r"(\d{1,9})([.,]0{1,2})?", cell)  # pandas and spreadsheets write 3.0
    if not whole or int(whole[1]) >= len(photograph.boxes):
        raise ValueError(
            f"face must be a position, from 0, among the {len(photograph.boxes)} labelled in "
            f"{photograph.path.name}; got {cell!r}"
        )
    return int(whole[1])


def _grouping(attribute: str, labels: dict[int, str], size: int, per_face: bool) -> Grouping:
    spellings = {_fold(label): label for label in reversed(labels.values())}
    order = {key: code for code, key in enumerate(sorted(spellings, key=_naturally))}
    codes = np.full(size, -1)
    codes[list(labels)] = [order[_fold(label)] for label in labels.values()]
    return Grouping(attribute, [spellings[key] for key in order], codes, per_face)


def _naturally(name: str) -> str:
    """Sorts the ages 3-9 before 10-19."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)


def _fold(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _key(heading: str) -> str:
    return _fold(heading).replace(" ", "_")
