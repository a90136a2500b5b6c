"""`facedet-fast train`: learn a detector from labelled photographs."""

from __future__ import annotations

import argparse
import math
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from facedet_fast.cli.progress import progress_bar
from facedet_fast.reports.text import printable

if TYPE_CHECKING:
    from facedet_fast.datasets import Photograph
    from facedet_fast.training.working_set import DataSet

_VALIDATION_SHARE, _HELD_OUT_NEGATIVES = 0.06, 0.12
_SHEET_SAMPLES = 32


def register(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("train", help="train a detector on labelled photographs")
    add = parser.add_argument
    add("labels", type=Path, help="a data set in WIDER, RetinaFace, COCO, VOC or YOLO format")
    add("images", type=Path, nargs="?", help="the folder of its images, if not beside the labels")
    add("--out", type=Path, required=True, help="the weights file to write")
    add("--negatives", type=Path, metavar="DIR", help="a folder of photographs without faces")
    add(
        "--mix",
        nargs="+",
        action=_Mix,
        default=[],
        metavar=("SHARE LABELS", "IMAGES"),
        help="draw this share of the samples, such as 0.2, from another data set; may be repeated",
    )
    add("--classes", nargs="+", metavar="NAME", help="the classes that are faces")
    add(
        "--model",
        choices=["single-stage", "refiner", "window", "lab"],
        help="default: single-stage",
    )
    start = parser.add_mutually_exclusive_group().add_argument
    start("--init", metavar="WEIGHTS", help="fine-tune a weights file, or a shipped model by name")
    start("--backbone", type=Path, metavar="FILE", help="a pretrained ResNet-18 or ResNet-34")
    start("--continue-from", type=Path, metavar="WEIGHTS", help="go on with a stage's schedule")
    add("--stop-after", type=_count, metavar="ROUND", help="end this stage of the schedule there")
    add("--rounds", type=_count, default=20, help="default: %(default)s")
    add("--steps", type=_count, default=1500, help="batches in a round (default: %(default)s)")
    add("--learning-rate", type=_rate, metavar="RATE", help="default: 0.003, or 0.0003 with --init")
    add(
        "--batch-size",
        type=_count,
        metavar="SAMPLES",
        help="default: 16 mosaics, or 256 crops for a refiner",
    )
    add(
        "--memory",
        type=_rate,
        default=5.5,
        metavar="GB",
        help="for decoded photographs (default: %(default)s)",
    )
    add("--seed", type=int, default=0, help="default: %(default)s")
    add("--device", default="cpu", help="cpu or cuda (default: %(default)s)")
    again = parser.add_mutually_exclusive_group().add_argument
    again("--resume", action="store_true", help="go on from the checkpoint of --out, if it has one")
    again("--overwrite", action="store_true", help="replace --out and its checkpoint")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    import dataclasses

    import numpy as np

    from facedet_fast.detector.model import SingleStageModel
    from facedet_fast.reports.drawing import save_as_new_file
    from facedet_fast.reports.samples_sheet import samples_sheet
    from facedet_fast.training.run import Recipe, Run
    from facedet_fast.training.workers import worker_rank

    out, resume = arguments.out, arguments.resume
    _check_nothing_is_lost(arguments)
    training, validation = _photographs(arguments)
    recipe = Recipe(**{f.name: getattr(arguments, f.name) for f in dataclasses.fields(Recipe)})
    out.parent.mkdir(parents=True, exist_ok=True)
    if worker_rank() > 0:
        list(Run(training, validation, out, recipe, resume).rounds())
        return 0
    count = sum(len(part.photographs) for part in training)
    print(f"Training on {count:,} photographs, with {len(validation):,} held out", flush=True)
    session = Run(training, validation, out, recipe, resume)
    if session.is_resumed:
        print(f"Resuming after round {session.rounds_done}", flush=True)
    else:
        sheet = samples_sheet(session.task.sheet(np.random.default_rng(0), _SHEET_SAMPLES))
        sheet_path = save_as_new_file(sheet, out.parent, f"{out.stem}-samples")
        print(printable(f"Samples are in {sheet_path}"), flush=True)
    start = time.monotonic()
    rounds_left = max(recipe.last_round - session.rounds_done, 0)
    with progress_bar("Steps", rounds_left * recipe.steps) as advance:
        for number, loss, summary, saved in session.rounds(advance):
            print(
                f"round {number}/{recipe.rounds}  loss {loss:.4f}  "
                f"held-out {summary}  {time.monotonic() - start:.0f} s"
                + ("  saved" if saved else ""),
                flush=True,
            )
    if recipe.last_round < recipe.rounds:
        print(printable(f"The next stage takes --continue-from {out}"))
    else:
        print(printable(f"The best round is in {out}"))
        model = session.task.model
        if isinstance(model, SingleStageModel) and not model.refiner:
            print(printable(f"Train its refiner with --model refiner --init {out}"))
    return 0


def _check_nothing_is_lost(arguments: argparse.Namespace) -> None:
    """Refuse to replace an earlier run's work unasked. Under --resume, the run checks its files."""
    from facedet_fast.training.checkpoints import checkpoint_path, has_finished_round

    out, checkpoint = arguments.out, checkpoint_path(arguments.out)
    if out.is_dir():
        raise IsADirectoryError(f"{out} is a folder; --out names the weights file")
    starts = arguments.init, arguments.continue_from, arguments.backbone
    for start in filter(None, starts):
        if out.exists() and Path(start).exists() and out.samefile(start):
            raise ValueError(f"--out would replace {start}, which the run starts from")
    if arguments.resume or arguments.overwrite:
        return
    if out.exists() or has_finished_round(checkpoint):
        or_resume = ", or --resume to go on" if checkpoint.exists() else ""
        existing = out if out.exists() else checkpoint
        raise FileExistsError(f"{existing} exists; pass --overwrite to replace it{or_resume}")


def _photographs(arguments: argparse.Namespace) -> tuple[list[DataSet], list[Photograph]]:
    """Return the data sets to learn from, and the photographs held out from the first."""
    from facedet_fast.datasets import hold_out, read_dataset, read_negatives
    from facedet_fast.training.working_set import DataSet

    labelled = read_dataset(arguments.labels, arguments.images, classes=arguments.classes)
    training, validation = hold_out(labelled, _VALIDATION_SHARE, arguments.seed)
    negatives = read_negatives(arguments.negatives) if arguments.negatives else []
    if len(negatives) * _HELD_OUT_NEGATIVES >= 1:
        negatives, held_out = hold_out(negatives, _HELD_OUT_NEGATIVES, arguments.seed)
        validation += held_out

    data_sets = [DataSet(training + negatives, 1 - sum(mix.share for mix in arguments.mix))]
    held_out_files = {one.path.resolve() for one in validation}
    for share, labels, images in arguments.mix:
        mixed = read_dataset(labels, images, classes=arguments.classes)
        mixed = [one for one in mixed if one.path.resolve() not in held_out_files]
        if not mixed:
            raise ValueError(f"{labels}: has no photographs besides the held-out ones")
        data_sets.append(DataSet(mixed, share))
    return data_sets, validation


class _MixedSet(NamedTuple):
    share: float
    labels: Path
    images: Path | None = None


class _Mix(argparse.Action):
    def __call__(self, _: object, namespace: argparse.Namespace, values: Any, *__: object) -> None:
        share, *paths = values
        try:
            mixed = [*namespace.mix, _MixedSet(_rate(share), *map(Path, paths))]
        except (argparse.ArgumentTypeError, TypeError, ValueError):
            message = f"expected SHARE LABELS [IMAGES], with SHARE above 0, got {' '.join(values)}"
            raise argparse.ArgumentError(self, message) from None
        if math.fsum(one.share for one in mixed) >= 1:
            raise argparse.ArgumentError(self, "the shares must add up to less than 1")
        namespace.mix = mixed


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, got {text!r}")
    return int(text)


def _rate(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"expected a number above 0, got {text!r}")
    return float(text)
