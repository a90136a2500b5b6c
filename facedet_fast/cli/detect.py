"""`facedet-fast detect`: find the faces in files and folders."""

from __future__ import annotations

import argparse
import json
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from facedet_fast.cli.listing import pictures_at
from facedet_fast.cli.messages import Failures
from facedet_fast.cli.progress import progress_bar
from facedet_fast.detections import Detections
from facedet_fast.files import write_new_file
from facedet_fast.reports.review_log import as_records, log_lines, lowest_logged_score, open_log
from facedet_fast.reports.text import printable

if TYPE_CHECKING:
    from facedet_fast.detector import Detector


class _Found(NamedTuple):
    size: tuple[int, int]
    faces: Detections
    candidates: Detections  # also those rejected, if there is a log
    drawing: bytes | Exception | None


def register(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("detect", help="find the faces in photographs")
    add = parser.add_argument
    add("paths", nargs="+", type=Path, metavar="PATH", help="an image or a folder")
    add("--json", action="store_true", help="print one JSON line a photograph")
    add("--draw", type=Path, metavar="DIR", help="save pictures with their boxes and landmarks")
    add("--log", type=Path, metavar="FILE", help="add doubtful and oddly sized boxes to this file")
    add(
        "--threshold",
        type=float,
        help="the score that a face must exceed, 0 to 1 (default: that of the weights)",
    )
    add("--min-face", type=float, metavar="PIXELS", help="the smallest face height to look for")
    add(
        "--orientations",
        choices=["upright", "any"],
        default="upright",
        help="any also finds sideways and upside-down faces (default: %(default)s)",
    )
    add("--weights", help="a file written by `facedet-fast train`, or `window`")
    add("--device", default="cpu", help="cpu or cuda (default: %(default)s)")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from facedet_fast.detector import Detector
    from facedet_fast.detector.workers import map_in_order

    detector = Detector(
        arguments.weights,
        device=arguments.device,
        threshold=arguments.threshold,
        min_face=arguments.min_face,
        orientations=arguments.orientations,
    )
    threshold, drawings = detector.threshold, arguments.draw
    if arguments.log:
        detector.threshold = lowest_logged_score(threshold)
    failures = Failures()
    # Listed before anything is drawn, so that no drawing becomes an input.
    paths = [
        path for given in arguments.paths for path in pictures_at(given, drawings, failures.report)
    ]
    if drawings:
        drawings.mkdir(parents=True, exist_ok=True)
    search = partial(_search, detector, threshold, bool(drawings))
    with (
        open_log(arguments.log) if arguments.log else nullcontext() as log,
        progress_bar("Photographs", len(paths)) as advance,
        closing(map_in_order(search, paths)) as results,
    ):
        for path, found in zip(paths, results, strict=True):
            advance()
            if isinstance(found, Exception):
                failures.report(found)
                continue
            size, faces, candidates, drawing = found
            drawn = _save_drawing(drawing, path, drawings, failures) if drawing else None
            if log and (lines := log_lines(path, size, candidates, threshold)):
                log(lines)
            line = _json_line(path, size, faces) if arguments.json else describe(path, faces, drawn)
            print(line, flush=True)
    return failures.exit_status


def _save_drawing(
    drawing: bytes | Exception, source: Path, folder: Path, failures: Failures
) -> Path | None:
    if isinstance(drawing, Exception):
        failures.report(ValueError(f"{source}: not drawn: {drawing}"))
        return None
    try:
        return write_new_file(folder / f"{source.stem}.jpg", drawing)
    except OSError as error:
        failures.report(error)
        return None


def _search(detector: Detector, threshold: float, draw: bool, path: Path) -> _Found | Exception:
    """Runs on a worker, and returns its error so that the other files go on."""
    from facedet_fast.images import load_image
    from facedet_fast.images.reducing import load_reduced
    from facedet_fast.images.snapshots import snapshot

    try:
        # A drawing is at full size, for which the file may be read again. A pipe cannot be.
        source: Any = snapshot(path) if draw and not path.is_file() else path
        reduced = load_reduced(source, detector.reduction)
    except (OSError, ValueError) as error:
        return error
    try:
        candidates = detector(reduced)
    except ValueError as error:
        return ValueError(f"{path}: {error}")
    faces = candidates[[score > threshold for score in candidates.scores.tolist()]]
    size = reduced.placement.width, reduced.placement.height
    drawing: bytes | Exception | None = None
    if draw:
        from facedet_fast.reports.drawing import as_jpeg, draw_faces

        try:
            picture = load_image(reduced.pixels if reduced.placement.factor == 1 else source)
            del reduced  # a third copy of a large photograph would pass 1 GB
            drawing = as_jpeg(draw_faces(picture, faces))
        except (OSError, ValueError) as error:
            drawing = error
    return _Found(size, faces, candidates, drawing)


def _json_line(path: Path, size: tuple[int, int], faces: Detections) -> str:
    line = {"path": str(path), "width": size[0], "height": size[1], "faces": as_records(faces)}
    return json.dumps(line)


def describe(name: Path | str, faces: Detections, drawn: Path | None) -> str:
    """Return the faces of one photograph as text for people."""
    heading = f"{name}: {len(faces)} {'face' if len(faces) == 1 else 'faces'}"
    lines = [printable(f"{heading}, drawn in {drawn}" if drawn else heading)]
    for face in faces:
        lines.append(f"  box {[round(side) for side in face.box.tolist()]}  score {face.score:.2f}")
    return "\n".join(lines)
