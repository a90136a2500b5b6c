"""`facedet-fast train`: learn a detector from labelled photographs."""

from __future__ import annotations

import argparse
import math
import time
from pathlib import Path
from typing import TYPE_CHECKING

from facedet_fast.cli.progress import progress_bar

if TYPE_CHECKING:
    from facedet_fast.datasets import Photograph

_VALIDATION_SHARE, _HELD_OUT_NEGATIVES = 0.06, 0.12
_SHEET_SAMPLES = 32


def register(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("train", help="train a detector on labelled photographs")
    add = parser.add_argument
    add("labels", type=Path, help="a data set in WIDER, COCO, Pascal VOC or YOLO format")
    add("images", type=Path, nargs="?", help="the folder of its images, if not beside the labels")
    add("--out", type=Path, required=True, help="the weights file to write")
    add("--negatives", type=Path, metavar="DIR", help="a folder of photographs without faces")
    add("--classes", nargs="+", metavar="NAME", help="the classes that are faces")
    add("--model", choices=["single-stage", "window", "lab"], help="default: single-stage")
    start = parser.add_mutually_exclusive_group().add_argument
    start("--init", metavar="WEIGHTS", help="fine-tune a weights file, or a shipped model by name")
    start("--backbone", type=Path, metavar="FILE", help="a pretrained ResNet-18 or ResNet-34")
    add("--rounds", type=_count, default=20, help="default: %(default)s")
    add("--steps", type=_count, default=1500, help="batches in a round (default: %(default)s)")
    add("--learning-rate", type=_rate, metavar="RATE", help="default: 0.003, or 0.0003 with --init")
    add("--seed", type=int, default=0, help="default: %(default)s")
    add("--device", default="cpu", help="cpu or cuda (default: %(default)s)")
    again = parser.add_mutually_exclusive_group().add_argument
    again("--resume", action="store_true", help="go on from the checkpoint of --out, if it has one")
    again("--overwrite", action="store_true", help="replace --out and its checkpoint")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    import dataclasses

    import numpy as np

    from facedet_fast.reports.drawing import save_as_new_file
    from facedet_fast.reports.samples_sheet import samples_sheet
    from facedet_fast.training.run import Recipe, Run
    from facedet_fast.training.workers import worker_rank

    out, resume = arguments.out, _resumes(arguments)
    training, validation = _photographs(arguments)
    recipe = Recipe(**{f.name: getattr(arguments, f.name) for f in dataclasses.fields(Recipe)})
    out.parent.mkdir(parents=True, exist_ok=True)
    if worker_rank() > 0:
        list(Run(training, validation, out, recipe, resume).rounds())
        return 0
    print(
        f"Training on {len(training):,} photographs, with {len(validation):,} held out", flush=True
    )
    session = Run(training, validation, out, recipe, resume)
    if resume:
        print(f"Resuming after round {session.rounds_done}", flush=True)
    else:
        sheet = samples_sheet(session.task.sheet(np.random.default_rng(0), _SHEET_SAMPLES))
        print(f"Samples are in {save_as_new_file(sheet, out.parent, f'{out.stem}-samples')}")
    start = time.monotonic()
    with progress_bar("Steps", (recipe.rounds - session.rounds_done) * recipe.steps) as advance:
        for number, loss, merit, saved in session.rounds(advance):
            print(
                f"round {number}/{recipe.rounds}  loss {loss:.4f}  "
                f"held-out {session.task.metric} {merit:.3f}  {time.monotonic() - start:.0f} s"
                + ("  saved" if saved else ""),
                flush=True,
            )
    print(f"The best round is in {out}")
    return 0


def _resumes(arguments: argparse.Namespace) -> bool:
    """Whether to go on from a checkpoint. Refuses to replace an earlier run's work unasked."""
    from facedet_fast.training.checkpoints import checkpoint_path

    out, checkpoint = arguments.out, checkpoint_path(arguments.out)
    if out.is_dir():
        raise IsADirectoryError(f"{out} is a folder; --out names the weights file")
    if arguments.init and out.exists() and out.resolve() == Path(arguments.init).resolve():
        raise ValueError(f"--out would replace {arguments.init}, which --init starts from")
    if arguments.resume and checkpoint.exists():
        return True
    if out.exists() and not arguments.overwrite:
        or_resume = ", or --resume to go on" if checkpoint.exists() else ""
        raise FileExistsError(f"{out} exists; pass --overwrite to replace it{or_resume}")
    return False


def _photographs(arguments: argparse.Namespace) -> tuple[list[Photograph], list[Photograph]]:
    from facedet_fast.datasets import hold_out, read_dataset, read_negatives

    labelled = read_dataset(arguments.labels, arguments.images, classes=arguments.classes)
    training, validation = hold_out(labelled, _VALIDATION_SHARE, arguments.seed)
    negatives = read_negatives(arguments.negatives) if arguments.negatives else []
    if len(negatives) * _HELD_OUT_NEGATIVES < 1:
        return training + negatives, validation
    learnt, held_out = hold_out(negatives, _HELD_OUT_NEGATIVES, arguments.seed)
    return training + learnt, validation + held_out


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, got {text!r}")
    return int(text)


def _rate(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"expected a number above 0, got {text!r}")
    return float(text)
