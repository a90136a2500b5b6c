"""`facedet-fast detect`: find the faces in files and folders."""

from __future__ import annotations

import argparse
import json
from collections.abc import Generator
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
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
    from facedet_fast.images.reducing import Reduced


@dataclass
class _Photograph:
    path: Path
    source: Any  # what it can be read from again
    reduced: Reduced
    candidates: Detections = field(init=False)  # once it is searched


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
    with (
        open_log(arguments.log) if arguments.log else nullcontext() as log,
        progress_bar("Photographs", len(paths)) as advance,
        closing(_search_all(detector, threshold, bool(drawings), paths)) as results,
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


def _search_all(
    detector: Detector, threshold: float, draw: bool, paths: list[Path]
) -> Generator[_Found | Exception, None, None]:
    """Each stage passes errors on as results, so that the other files go on."""
    from facedet_fast.detector import workers

    read, report = partial(_read, detector.reduction, draw), partial(_report, threshold, draw)
    if not detector.device.startswith("cuda"):
        yield from workers.map_in_order(lambda path: report(_search(detector, read(path))), paths)
        return
    with closing(workers.map_in_order(read, paths)) as photographs:
        batches = workers.handfuls(photographs, _area, workers.BATCH_PIXELS)
        searched = chain.from_iterable(map(partial(_search_batch, detector), batches))
        yield from workers.map_while_reading(report, searched)


def _read(reduction: float, draw: bool, path: Path) -> _Photograph | Exception:
    from facedet_fast.images.reducing import load_reduced
    from facedet_fast.images.snapshots import snapshot

    try:
        # A drawing is at full size, for which the file may be read again. A pipe cannot be.
        source: Any = snapshot(path) if draw and not path.is_file() else path
        return _Photograph(path, source, load_reduced(source, reduction))
    except (OSError, ValueError) as error:
        return error


def _area(photograph: _Photograph | Exception) -> int:
    return 0 if isinstance(photograph, Exception) else photograph.reduced.pixels.size // 3


def _search(detector: Detector, photograph: _Photograph | Exception) -> _Photograph | Exception:
    if isinstance(photograph, _Photograph):
        try:
            photograph.candidates = detector(photograph.reduced)
        except ValueError as error:
            return ValueError(f"{photograph.path}: {error}")
    return photograph


def _search_batch(
    detector: Detector, batch: list[_Photograph | Exception]
) -> list[_Photograph | Exception]:
    photographs = [one for one in batch if isinstance(one, _Photograph)]
    try:
        found = detector([one.reduced for one in photographs])
    except ValueError:  # alone, the one that is refused can be named
        return [_search(detector, one) for one in batch]
    for photograph, candidates in zip(photographs, found, strict=True):
        photograph.candidates = candidates
    return batch


def _report(
    threshold: float, draw: bool, photograph: _Photograph | Exception
) -> _Found | Exception:
    from facedet_fast.images import load_image

    if isinstance(photograph, Exception):
        return photograph
    candidates, placement = photograph.candidates, photograph.reduced.placement
    faces = candidates[[score > threshold for score in candidates.scores.tolist()]]
    drawing: bytes | Exception | None = None
    if draw:
        from facedet_fast.reports.drawing import as_jpeg, draw_faces

        try:
            is_whole = placement.factor == 1
            picture = load_image(photograph.reduced.pixels if is_whole else photograph.source)
            del photograph.reduced  # a third copy of a large photograph would pass 1 GB
            drawing = as_jpeg(draw_faces(picture, faces))
        except (OSError, ValueError) as error:
            drawing = error
    return _Found((placement.width, placement.height), faces, candidates, drawing)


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
