"""A whole training run, from photographs to a weights file."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from facedet_fast.allocator import keep_freed_memory
from facedet_fast.datasets import Photograph
from facedet_fast.detector.devices import checked_device
from facedet_fast.detector.layers import default_layers
from facedet_fast.detector.networks import load_network
from facedet_fast.detector.single_stage import SingleStageNetwork
from facedet_fast.detector.weights import MODELS, SINGLE_STAGE, read_weights, write_weights
from facedet_fast.ops.backends.gpu import check_triton
from facedet_fast.ops.modules import swap_convolutions
from facedet_fast.training.backbone import pretrained_network
from facedet_fast.training.checkpoints import (
    checkpoint_path,
    read_checkpoint,
    restore,
    save_checkpoint,
)
from facedet_fast.training.loop import Task, has_fast_bfloat16, train_round
from facedet_fast.training.optimizer import LEARNING_RATE, Optimizer
from facedet_fast.training.scenes import Scene
from facedet_fast.training.single_stage_task import SingleStageTask
from facedet_fast.training.window_task import WindowTask
from facedet_fast.training.workers import with_shared_gradients, worker_device, worker_rank
from facedet_fast.windows.networks import WINDOW_NETWORKS

_FINE_TUNING_RATE = LEARNING_RATE / 10


@dataclass(frozen=True)
class Recipe:
    """A run starts from the weights `init`, or else from new heads on `backbone`, or else anew."""

    rounds: int
    steps: int
    seed: int = 0
    model: str | None = None  # one of MODELS; by default that of `init`, or the single-stage one
    init: str | None = None
    backbone: Path | None = None
    learning_rate: float | None = None
    device: str = "cpu"


class Round(NamedTuple):
    """The state of a run after one round."""

    number: int
    loss: float
    validation: float
    saved: bool


class Run:
    """Trains into `out`, which always holds the round that has validated best so far."""

    def __init__(
        self,
        training: Sequence[Photograph],
        validation: Sequence[Photograph],
        out: Path,
        recipe: Recipe,
        resume: bool = False,
    ) -> None:
        self._out, self._recipe = out, recipe
        device = worker_device(checked_device(recipe.device))
        if device.type == "cuda":
            check_triton()  # the loss needs it
            torch.backends.cudnn.deterministic = True
        torch.manual_seed(recipe.seed)
        self._architecture, network, pretrained = _starting_network(recipe)
        network.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        if device.type == "cpu" and not has_fast_bfloat16(device):
            swap_convolutions(network)  # in float32, ours are faster than torch's
        rate = recipe.learning_rate or (_FINE_TUNING_RATE if recipe.init else LEARNING_RATE)
        self._optimizer = Optimizer(network, rate, recipe.rounds * recipe.steps, pretrained)
        self._settings = {
            "model": self._architecture,
            "steps": recipe.steps,
            "seed": recipe.seed,
            "learning rate": rate,
            "set of photographs and labels": _digest([*training, *validation]),
        }
        checkpoint = read_checkpoint(checkpoint_path(out)) if resume else None
        self.rounds_done, self._best = 0, -math.inf
        if checkpoint:
            self._continue_from(checkpoint.header["checkpoint"])

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            scenes = list(pool.map(Scene, training)), list(pool.map(Scene, validation))
        keep_freed_memory()
        self.task: Task = (
            SingleStageTask(network, *scenes)
            if isinstance(network, SingleStageNetwork)
            else WindowTask(network, *scenes)
        )
        if checkpoint:
            restore(checkpoint, self.task, self._optimizer)
        self._wrapped = with_shared_gradients(network)

    def rounds(self, on_step: Callable[[], object] = lambda: None) -> Iterator[Round]:
        """Train the remaining rounds, with a checkpoint after each."""
        task, recipe = self.task, self._recipe
        while self.rounds_done < recipe.rounds:
            steps = range(self.rounds_done * recipe.steps, (self.rounds_done + 1) * recipe.steps)
            loss = train_round(task, self._optimizer, steps, recipe.seed, on_step, self._wrapped)
            if not math.isfinite(loss):
                raise ValueError("the loss is no longer finite: lower the learning rate")
            self.rounds_done += 1
            if worker_rank() > 0:
                continue
            validation = task.validate()
            is_best = validation >= self._best
            if is_best:
                self._best = validation
                header, tensors = task.export()
                write_weights(self._out, {"architecture": self._architecture, **header}, tensors)
            progress = {"rounds": self.rounds_done, "best": self._best, "settings": self._settings}
            path = checkpoint_path(self._out)
            save_checkpoint(path, self._architecture, task, self._optimizer, progress)
            yield Round(self.rounds_done, loss, validation, is_best)

    def _continue_from(self, progress: dict[str, Any]) -> None:
        for name, value in self._settings.items():
            if (before := progress["settings"][name]) != value:
                raise ValueError(
                    f"{checkpoint_path(self._out)} is from a run with another {name}: "
                    f"{before}, not {value}"
                )
        self.rounds_done = progress["rounds"]
        if self._out.exists():
            self._best = progress["best"]


def _starting_network(recipe: Recipe) -> tuple[str, nn.Module, list[str]]:
    """Return the architecture, the network, and the names of its pretrained layers."""
    architecture = MODELS[recipe.model or "single-stage"]
    if recipe.init:
        weights = read_weights(recipe.init)
        if recipe.model and weights.architecture != architecture:
            raise ValueError(f"{recipe.init} holds a {weights.architecture}, not a {recipe.model}")
        return weights.architecture, load_network(weights), []
    if recipe.backbone:
        if architecture != SINGLE_STAGE:
            raise ValueError(f"a backbone is for the single-stage model, not {recipe.model}")
        return architecture, *pretrained_network(recipe.backbone)
    if architecture == SINGLE_STAGE:
        return architecture, SingleStageNetwork(default_layers()), []
    return architecture, WINDOW_NETWORKS[architecture](), []


def _digest(photographs: Sequence[Photograph]) -> str:
    """Without the folders, so that a run can move to another machine."""
    digest = hashlib.sha256()
    for photograph in photographs:
        digest.update(bytes(Path(photograph.path.name)) + photograph.boxes.tobytes())
    return digest.hexdigest()[:12]
