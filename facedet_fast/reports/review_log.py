"""A log of the boxes that a person should review. It holds coordinates, and never pixels."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from facedet_fast.detections import Detections
from facedet_fast.files import append_to_file, is_stream

# Either side of the threshold, scores this near it are doubtful.
_MARGIN = 0.2
_SMALLEST_HEIGHT = 10
_LARGEST_SHARE = 0.8  # of the photograph's area
_WIDTH_OVER_HEIGHT = 0.45, 1.3


def lowest_logged_score(threshold: float) -> float:
    """Return the score down to which detections are needed, to log those rejected."""
    return max(threshold - _MARGIN, threshold / 2)


@contextmanager
def open_log(path: Path) -> Iterator[Callable[[str], None]]:
    """Yield a function that adds whole lines to a new file, or to the end of an earlier log."""
    if path.is_file() and not is_stream(path):
        with path.open("rb") as file:
            start = file.readline(1 << 16)
        if start and not (start.startswith(b'{"path": ') and b'"reasons": ' in start):
            raise FileExistsError(f"{path} exists, and is not a log of `detect --log`")
    with path.open("ab"):  # to fail before the work, and to keep a named pipe open during it
        yield lambda lines: append_to_file(path, lines.encode())


def log_lines(path: Path, size: tuple[int, int], faces: Detections, threshold: float) -> str:
    """Return one JSON line for each of `faces` that is doubtful, rejected or oddly sized."""
    records = (
        {"path": str(path), **face, "reasons": _reasons(face["box"], score, size, threshold)}
        for face, score in zip(as_records(faces), faces.scores.tolist(), strict=True)
    )
    return "".join(f"{json.dumps(record)}\n" for record in records if record["reasons"])


def as_records(faces: Detections) -> list[dict[str, Any]]:
    """Return the faces as JSON holds them."""
    records: list[dict[str, Any]] = [
        {"box": [round(value, 1) for value in box], "score": round(score, 4)}
        for box, score in zip(faces.boxes.tolist(), faces.scores.tolist(), strict=True)
    ]
    if faces.landmarks is not None:
        for record, points in zip(records, faces.landmarks.tolist(), strict=True):
            record["landmarks"] = [[round(x, 1), round(y, 1)] for x, y in points]
    return records


def _reasons(box: list[float], score: float, size: tuple[int, int], threshold: float) -> list[str]:
    width, height = box[2] - box[0], box[3] - box[1]
    narrowest, widest = _WIDTH_OVER_HEIGHT
    applies = {
        "rejected": score <= threshold,
        "doubtful": threshold < score < threshold + _MARGIN,
        "small": height < _SMALLEST_HEIGHT,
        "large": width * height > _LARGEST_SHARE * size[0] * size[1],
        "shape": not narrowest * height <= width <= widest * height,
    }
    return [reason for reason, holds in applies.items() if holds]
