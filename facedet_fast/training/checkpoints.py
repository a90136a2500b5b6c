"""Checkpoints: everything that a stopped run needs to go on as if it had not stopped."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from facedet_fast.detector.weights import Weights, read_weights, write_weights
from facedet_fast.files import replace_file
from facedet_fast.training.optimizer import Optimizer
from facedet_fast.training.task import Model, Task


def checkpoint_path(out: Path) -> Path:
    """Return where the run that writes the weights `out` keeps its checkpoint."""
    return out.with_name(f"{out.name}.checkpoint")


def save_checkpoint(
    path: Path, task: Task, optimizer: Optimizer, progress: Mapping[str, Any]
) -> None:
    """Write the state of a run, and `progress` as JSON."""
    parts = {
        "network": task.network.state_dict(),
        "optimizer": optimizer.state(),
        "task": task.state(),
    }
    tensors = {
        f"{part}.{name}": value.cpu().numpy()
        for part, state in parts.items()
        for name, value in state.items()
    }
    write_weights(path, {**task.model.header(), "checkpoint": progress}, tensors)


@contextmanager
def claiming(path: Path, model: Model) -> Iterator[None]:
    """Write an empty checkpoint, which marks the weights beside it as the new run's to replace.

    A run that is killed in its first round then starts again, and no earlier run is taken for it.
    If the block fails, as on a damaged photograph, the earlier checkpoint is put back.
    """
    earlier = path.read_bytes() if path.exists() else None
    write_weights(path, {**model.header(), "checkpoint": {"rounds": 0}}, {})
    try:
        yield
    except Exception:
        if earlier is None:
            path.unlink()
        else:
            replace_file(path, earlier)
        raise


def read_checkpoint(path: Path) -> Weights:
    """Read a checkpoint. Its progress is `header["checkpoint"]`."""
    return read_weights(path, checkpoint=True)


def has_finished_round(path: Path) -> bool:
    """Whether `path` is a checkpoint that holds some training."""
    return path.exists() and bool(read_checkpoint(path).tensors)


def restore(checkpoint: Weights, task: Task, optimizer: Optimizer) -> None:
    """Undo `save_checkpoint`."""

    def part(name: str) -> dict[str, Tensor]:
        prefix = f"{name}."
        return {
            key.removeprefix(prefix): torch.tensor(value)
            for key, value in checkpoint.tensors.items()
            if key.startswith(prefix)
        }

    try:
        task.network.load_state_dict(part("network"))
        optimizer.restore(part("optimizer"))
        task.restore(part("task"))
    except (IndexError, KeyError, RuntimeError, TypeError) as error:
        raise checkpoint.misfit(error) from error
