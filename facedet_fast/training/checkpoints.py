"""Checkpoints: everything that a stopped run needs to go on as if it had not stopped."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from facedet_fast.detector.weights import Weights, read_weights, write_weights
from facedet_fast.training.loop import Task
from facedet_fast.training.optimizer import Optimizer


def checkpoint_path(out: Path) -> Path:
    """Return where the run that writes the weights `out` keeps its checkpoint."""
    return out.with_name(f"{out.name}.checkpoint")


def save_checkpoint(
    path: Path, architecture: str, task: Task, optimizer: Optimizer, progress: Mapping[str, Any]
) -> None:
    """Write the state of a run, and `progress` as JSON."""
    parts = {"network": task.network.state_dict(), "optimizer": optimizer.state()}
    tensors = {
        f"{part}.{name}": value.cpu().numpy()
        for part, state in (parts | {"task": task.state()}).items()
        for name, value in state.items()
    }
    write_weights(path, {"architecture": architecture, "checkpoint": progress}, tensors)


def read_checkpoint(path: Path) -> Weights:
    """Read a checkpoint. Its progress is `header["checkpoint"]`."""
    return read_weights(path, checkpoint=True)


def restore(checkpoint: Weights, task: Task, optimizer: Optimizer) -> None:
    """Undo `save_checkpoint`."""

    def part(name: str) -> dict[str, Tensor]:
        pairs = ((key.split(".", 1), value) for key, value in checkpoint.tensors.items())
        return {key: torch.tensor(value) for (owner, key), value in pairs if owner == name}

    try:
        task.network.load_state_dict(part("network"))
    except RuntimeError as error:
        raise checkpoint.misfit(error) from error
    optimizer.restore(part("optimizer"))
    task.restore(part("task"))
