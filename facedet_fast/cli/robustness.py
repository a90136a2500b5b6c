"""`facedet-fast robustness`: attack our own window classifier with FGSM and PGD."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

from facedet_fast.cli.listing import pictures_at

if TYPE_CHECKING:
    from torch import nn

    from facedet_fast.evaluation.robustness_windows import FaceWindows

_MOST_WINDOWS = 20_000


def register(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("robustness", help="attack the window classifier")
    add = parser.add_argument
    add(
        "paths",
        nargs="*",
        type=Path,
        metavar="PATH",
        help="an image or a folder; default: a sample",
    )
    add("--labels", type=Path, metavar="DATASET", help="take the faces of a labelled data set")
    add("--images", type=Path, metavar="DIR", help="its photographs, if not beside the labels")
    add("--classes", nargs="+", metavar="NAME", help="the classes that are faces")
    add("--weights", default="window", help="the window classifier to attack")
    add("--second", default="lab", metavar="WEIGHTS", help="the one to transfer the attacks to")
    add(
        "--epsilon", type=int, default=8, metavar="LEVELS", help="out of 255 (default: %(default)s)"
    )
    add("--windows", type=int, default=2000, metavar="N", help="at most (default: %(default)s)")
    add("--seed", type=int, default=0, help="default: %(default)s")
    add("--json", action="store_true", help="print JSON instead of tables")
    add("--report", type=Path, metavar="FILE", help="save an HTML page with the attacked windows")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    _check(arguments)

    import dataclasses

    from facedet_fast.evaluation.robustness import measure_robustness
    from facedet_fast.reports.page import write_page
    from facedet_fast.reports.robustness_page import robustness_blocks, robustness_tables
    from facedet_fast.reports.terminal import print_blocks

    network, second = _classifier(arguments.weights), _classifier(arguments.second)
    result, examples = measure_robustness(
        network, second, _face_windows(arguments), arguments.epsilon, arguments.seed
    )
    if arguments.json:
        print(json.dumps(dataclasses.asdict(result)))
    else:
        print_blocks(robustness_tables(result))
    if arguments.report:
        title = "Robustness of the window classifier"
        write_page(arguments.report, title, robustness_blocks(result, examples))
    return 0


def _check(arguments: argparse.Namespace) -> None:
    from facedet_fast.reports.page import check_page_name

    if arguments.labels and arguments.paths:
        raise ValueError("give either photographs or --labels, not both")
    if not arguments.labels and (arguments.images or arguments.classes):
        raise ValueError("--images and --classes go with --labels")
    for name, low, high in ("epsilon", 1, 255), ("windows", 1, _MOST_WINDOWS), ("seed", 0, 2**32):
        if not low <= (value := getattr(arguments, name)) <= high:
            raise ValueError(f"--{name} must be from {low} to {high:,}, got {value}")
    check_page_name(arguments.report)


def _classifier(source: str) -> nn.Module:
    from facedet_fast.detector.networks import load_network
    from facedet_fast.detector.weights import read_weights
    from facedet_fast.windows.networks import WINDOW_NETWORKS

    weights = read_weights(source)
    if weights.architecture not in WINDOW_NETWORKS:
        raise ValueError(f"{source}: not a window classifier; train one with --model window")
    return load_network(weights)


def _face_windows(arguments: argparse.Namespace) -> FaceWindows:
    import random

    from facedet_fast.datasets import read_dataset
    from facedet_fast.detector import Detector
    from facedet_fast.evaluation.robustness_windows import found_windows, labelled_windows
    from facedet_fast.images import load_image
    from facedet_fast.reports.sample import sample_photograph

    if arguments.labels:
        photographs = read_dataset(
            arguments.labels, arguments.images, split="val", classes=arguments.classes
        )
        return labelled_windows(photographs, arguments.windows, arguments.seed)
    paths = [path for given in arguments.paths for path in pictures_at(given)]
    random.Random(arguments.seed).shuffle(paths)  # the limit may stop short of the last
    pictures = map(load_image, paths) if paths else [sample_photograph()]
    return found_windows(pictures, Detector(), arguments.windows, arguments.seed)
