"""`facedet-fast evaluate`: score our detector, or saved detections, on labelled photographs."""

from __future__ import annotations

import argparse
import atexit
import gc
import json
import math
from pathlib import Path
from typing import TYPE_CHECKING

from facedet_fast.cli.progress import progress_bar

if TYPE_CHECKING:
    from facedet_fast.datasets import Photograph
    from facedet_fast.detections import Detections


def register(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("evaluate", help="measure a detector on labelled photographs")
    add = parser.add_argument
    add(
        "dataset",
        type=Path,
        metavar="DATASET",
        help="WIDER, RetinaFace, COCO, VOC or YOLO labels, as for train",
    )
    add("--images", type=Path, metavar="DIR", help="the photographs, if not beside the labels")
    add("--classes", nargs="+", metavar="NAME", help="the classes that are faces")
    add("--detections", type=Path, metavar="FILE", help="score these lines of `detect --json`")
    add("--weights", help="as for detect")
    add("--min-face", type=float, metavar="PIXELS", help="as for detect")
    add(
        "--threshold",
        type=float,
        help="count and group the detections that score above it (default: the detector's own "
        "threshold, or every saved detection); AP does not depend on it",
    )
    add(
        "--precision", type=float, metavar="P", help="find the threshold for this precision, 0 to 1"
    )
    add("--recall", type=float, metavar="R", help="find the threshold for this recall, 0 to 1")
    add(
        "--groups",
        type=Path,
        action="append",
        default=[],
        metavar="CSV",
        help="group labels, with a `file` column, and a `face` column if they are per face",
    )
    add("--json", action="store_true", help="print JSON instead of tables")
    add("--report", type=Path, metavar="FILE", help="save an HTML page with plots and mistakes")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    _check(arguments)
    atexit.register(gc.freeze)  # collecting numba's and scipy's objects at exit takes up to 0.2 s

    import msgspec

    from facedet_fast import evaluation
    from facedet_fast.datasets import read_dataset, wider_ground_truth

    # Every file is read before the detector runs, so that a mistake in one shows at once.
    photographs = read_dataset(
        arguments.dataset, arguments.images, split="val", classes=arguments.classes
    )
    groupings = [
        grouping
        for path in arguments.groups
        for grouping in evaluation.read_groups(path, photographs)
    ]
    folder = wider_ground_truth(arguments.dataset)
    lists = evaluation.read_official_lists(folder, photographs) if folder else None
    threshold = arguments.threshold
    if arguments.detections:
        detections = evaluation.read_detections(arguments.detections, photographs)
    else:
        detections, threshold = _detect(arguments, photographs)
    result = evaluation.evaluate(
        photographs,
        detections,
        threshold=threshold,
        groupings=groupings,
        official_lists=lists,
        precision=arguments.precision,
        recall=arguments.recall,
    )
    if arguments.json:
        print(json.dumps(json.loads(msgspec.json.encode(result))))  # ASCII, with null for NaN
    else:
        from facedet_fast.reports.evaluation_tables import group_tables, overview
        from facedet_fast.reports.terminal import print_blocks

        print_blocks([*overview(result), *group_tables(result)])
    if arguments.report:
        from facedet_fast.reports.evaluation_page import evaluation_blocks
        from facedet_fast.reports.page import write_page

        source = Path(arguments.detections or arguments.weights or "facedet_fast").name
        title = f"{source} on {arguments.dataset.resolve().name}"
        write_page(arguments.report, title, evaluation_blocks(result, photographs))
    return 0


def _check(arguments: argparse.Namespace) -> None:
    from facedet_fast.reports.page import check_page_name

    if arguments.detections and (arguments.weights or arguments.min_face is not None):
        raise ValueError("--weights and --min-face are for our detector, not for --detections")
    for name in "precision", "recall":
        if (value := getattr(arguments, name)) is not None and not 0 <= value <= 1:
            raise ValueError(f"--{name} must be between 0 and 1, got {value}")
    if arguments.threshold is not None and not math.isfinite(arguments.threshold):
        raise ValueError(f"--threshold must be a finite number, got {arguments.threshold}")
    check_page_name(arguments.report)


def _detect(
    arguments: argparse.Namespace, photographs: list[Photograph]
) -> tuple[list[Detections], float]:
    """Our detections down to the floor that AP needs, and the threshold to report at."""
    from facedet_fast.detector import Detector
    from facedet_fast.detector.workers import map_in_order
    from facedet_fast.evaluation import AP_THRESHOLD

    threshold = Detector(arguments.weights, threshold=arguments.threshold).threshold
    floor = min(threshold, AP_THRESHOLD)
    detector = Detector(arguments.weights, threshold=floor, min_face=arguments.min_face)
    detections = []
    with progress_bar("Detecting", len(photographs)) as advance:
        for found in map_in_order(detector, [photograph.path for photograph in photographs]):
            detections.append(found)
            advance()
    return detections, threshold
