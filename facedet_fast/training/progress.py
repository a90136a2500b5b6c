"""How far a run has come, and whether the files on disk belong to it."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from facedet_fast.detector.weights import Weights, read_weights
from facedet_fast.training.checkpoints import checkpoint_path, read_checkpoint

# Among the settings. Their names appear in errors.
RATE, DATA, ORIGIN = "learning rate", "set of photographs and labels", "starting network"


@dataclass
class Progress:
    """What a weights file records as "training", and a checkpoint as "checkpoint"."""

    settings: dict[str, Any]  # all that a resumed run must share
    rounds: int = 0
    best: float = -math.inf  # the merit of the weights file
    pretrained: tuple[str, ...] = ()  # the names of a backbone's layers


def recorded_progress(file: Weights) -> Progress | None:
    """Return what `train` recorded in a file. Weights of format 1 have no record."""
    record = file.header.get("checkpoint", file.header.get("training"))
    if record is None:
        return None
    with file.blamed():
        pretrained = tuple(record.get("pretrained", ()))
        return Progress(dict(record["settings"]), int(record["rounds"]), record["best"], pretrained)


def check_same_run(path: Path, recorded: dict[str, Any], settings: dict[str, Any]) -> None:
    """Raise a ValueError that names the first of `settings` which the file has otherwise."""
    for name, value in settings.items():
        if (before := recorded.get(name)) != value:
            raise ValueError(f"{path} is from a run with another {name}: {before}, not {value}")


def resumed_progress(
    out: Path, start: Progress, format_1_data: str
) -> tuple[Progress, Weights | None]:
    """Return how far the run that began at `start` has come, and its checkpoint if a round ended.

    `format_1_data` is the digest by which a checkpoint of format 1 knows the photographs.

    Raises:
        ValueError: the checkpoint or the weights `out` are from another run.
        FileExistsError: there is no checkpoint, and `out` does not say where it is from.
    """
    path = checkpoint_path(out)
    checkpoint = read_checkpoint(path) if path.exists() else None
    if checkpoint and not checkpoint.tensors:  # stopped in its first round
        return start, None
    progress = recorded_progress(checkpoint) if checkpoint else None
    if checkpoint and progress:
        settings = dict(start.settings)
        if checkpoint.header["version"] == 1:
            settings[DATA] = format_1_data
            del settings[ORIGIN]
        check_same_run(path, progress.settings, settings)
        start = replace(start, rounds=progress.rounds)
    if not out.exists():
        return start, checkpoint
    if saved := recorded_progress(read_weights(out)):
        check_same_run(out, saved.settings, start.settings)
    elif (saved := progress) is None:
        raise FileExistsError(f"{out} has no checkpoint; pass --overwrite to replace it")
    return replace(start, best=saved.best), checkpoint
