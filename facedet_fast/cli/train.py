"""`facedet-fast train`: learn a detector from labelled photographs."""

import argparse
import time
from pathlib import Path

_VALIDATION_SHARE = 0.06


def register(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("train", help="train a detector on labelled photographs")
    parser.add_argument("labels", type=Path, help="a label file in WIDER FACE's format")
    parser.add_argument("images", type=Path, help="the folder that its paths are relative to")
    parser.add_argument("--out", type=Path, required=True, help="the weights file to write")
    parser.add_argument("--overwrite", action="store_true", help="replace --out if it exists")
    parser.add_argument("--negatives", type=Path, help="a folder of photographs without faces")
    parser.add_argument("--rounds", type=_count, default=20, help="default: %(default)s")
    parser.add_argument(
        "--steps", type=_count, default=1500, help="batches in a round (default: %(default)s)"
    )
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    from facedet_fast.training.datasets import hold_out, read_negatives, read_wider
    from facedet_fast.training.run import train

    out = arguments.out
    if out.is_dir():
        raise IsADirectoryError(f"{out} is a folder; --out names the weights file")
    if out.exists() and not arguments.overwrite:
        raise FileExistsError(f"{out} exists; pass --overwrite to replace it")
    labelled = read_wider(arguments.labels, arguments.images)
    training, validation = hold_out(labelled, _VALIDATION_SHARE, arguments.seed)
    if arguments.negatives:
        training += read_negatives(arguments.negatives)
    out.parent.mkdir(parents=True, exist_ok=True)
    print(
        f"Training on {len(training):,} photographs, with {len(validation):,} held out", flush=True
    )
    start = time.monotonic()
    for result, saved in train(
        training,
        validation,
        out,
        rounds=arguments.rounds,
        steps=arguments.steps,
        seed=arguments.seed,
    ):
        print(
            f"round {result.number}/{arguments.rounds}  loss {result.loss:.4f}  "
            f"held-out recall {result.validation:.3f}  {time.monotonic() - start:.0f} s"
            + ("  saved" if saved else ""),
            flush=True,
        )
    print(f"The best round is in {out}")
    return 0


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, got {text!r}")
    return int(text)
