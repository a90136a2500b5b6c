"""`facedet-fast detect`: find the faces in files and folders."""

from __future__ import annotations

import argparse
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING

from facedet_fast.cli.messages import report_error

if TYPE_CHECKING:
    from facedet_fast.detections import Detections
    from facedet_fast.detector import Detector


def register(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("detect", help="find the faces in photographs")
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="an image or a folder")
    parser.add_argument("--json", action="store_true", help="print one JSON line a photograph")
    parser.add_argument("--draw", type=Path, metavar="DIR", help="save pictures with their boxes")
    parser.add_argument("--threshold", type=float, help="the score that a face must exceed, 0 to 1")
    parser.add_argument(
        "--min-face", type=float, metavar="PIXELS", help="the smallest face height to look for"
    )
    parser.add_argument("--weights", type=Path, help="a file written by `facedet-fast train`")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from facedet_fast.detector import Detector

    threshold = {} if arguments.threshold is None else {"threshold": arguments.threshold}
    detector = Detector(arguments.weights, min_face=arguments.min_face, **threshold)
    # Listed before anything is drawn, so that no drawing becomes an input.
    listings = [(path, _images_at(path, arguments.draw)) for path in arguments.paths]
    if arguments.draw:
        arguments.draw.mkdir(parents=True, exist_ok=True)
    status = 0
    for given, paths in listings:
        if not paths:
            report_error(ValueError(f"{given}: holds no images"))
            status = 1
        for path in paths:
            try:
                result = _process(detector, path, arguments.json, arguments.draw)
            except (OSError, ValueError) as error:
                report_error(error)
                status = 1
            else:
                print(result, flush=True)
    return status


def _images_at(path: Path, drawings: Path | None) -> list[Path]:
    """Return the file `path`, or the images of the folder without an earlier run's drawings."""
    from facedet_fast.detector.images import find_images

    if not path.is_dir():
        return [path]
    images = find_images(path)
    if drawings and path.resolve() in drawings.resolve().parents:
        return [image for image in images if drawings.resolve() not in image.resolve().parents]
    return images


def _process(detector: Detector, path: Path, as_json: bool, drawings: Path | None) -> str:
    from facedet_fast.detector.images import load_image
    from facedet_fast.reports.drawing import draw_faces, save_as_new_file

    picture = load_image(path)
    try:
        faces = detector(picture)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    drawn = drawings and save_as_new_file(draw_faces(picture, faces), drawings, path.stem)
    return _json_line(path, picture.size, faces) if as_json else describe(path, faces, drawn)


def _json_line(path: Path, size: tuple[int, int], faces: Detections) -> str:
    listed = [
        {"box": [round(value, 1) for value in box], "score": round(score, 4)}
        for box, score in zip(faces.boxes.tolist(), faces.scores.tolist(), strict=True)
    ]
    return json.dumps({"path": str(path), "width": size[0], "height": size[1], "faces": listed})


def describe(name: Path | str, faces: Detections, drawn: Path | None) -> str:
    """Return the faces of one photograph as text for people."""
    heading = f"{name}: {len(faces)} {'face' if len(faces) == 1 else 'faces'}"
    lines = [f"{heading}, drawn in {drawn}" if drawn else heading]
    for box, score in zip(faces.boxes.tolist(), faces.scores.tolist(), strict=True):
        lines.append(f"  box {[round(value) for value in box]}  score {score:.2f}")
    # A file name need not be valid Unicode.
    return os.fsencode("\n".join(lines)).decode(errors="replace")
