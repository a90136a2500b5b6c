"""A whole training run, or one stage of it, from photographs to a weights file."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from facedet_fast.allocator import keep_freed_memory
from facedet_fast.datasets import Photograph
from facedet_fast.detector.devices import checked_device
from facedet_fast.detector.model import WindowModel
from facedet_fast.detector.refiner_network import RefinerNetwork
from facedet_fast.detector.single_stage import SingleStageNetwork
from facedet_fast.detector.weights import MODELS, write_weights
from facedet_fast.training.checkpoints import (
    checkpoint_path,
    claiming,
    restore,
    save_checkpoint,
)
from facedet_fast.training.digests import data_digest, format_1_data_digest, network_digest
from facedet_fast.training.loop import train_round
from facedet_fast.training.optimizer import LEARNING_RATE, Optimizer
from facedet_fast.training.progress import (
    DATA,
    ORIGIN,
    RATE,
    Progress,
    check_same_run,
    recorded_progress,
    resumed_progress,
)
from facedet_fast.training.refiner_task import CROPS_IN_A_BATCH, RefinerTask
from facedet_fast.training.scenes import Scene
from facedet_fast.training.single_stage_task import BATCH_SIZE, SingleStageTask
from facedet_fast.training.starting_point import (
    REFINER,
    Start,
    keep_landmark_refiner,
    lend_landmarks,
    starting_point,
)
from facedet_fast.training.steps import fastest_step
from facedet_fast.training.task import Task, Trained
from facedet_fast.training.window_task import WindowTask
from facedet_fast.training.workers import (
    worker_device,
    worker_rank,
)
from facedet_fast.training.working_set import BUDGET_BYTES, DataSet, WorkingSet, read_scenes

_FINE_TUNING_RATE = LEARNING_RATE / 10
_HELD_OUT_BYTES = 300_000_000  # the others are decoded at each validation


@dataclass(frozen=True)
class Recipe:
    """A run starts from the weights `init`, or a `backbone`, or anew.

    A stage goes on with the schedule of the weights `continue_from`, and ends at `stop_after`.
    """

    rounds: int
    steps: int
    seed: int = 0
    model: str | None = None  # as `starting_point` takes it
    init: str | None = None
    backbone: Path | None = None
    learning_rate: float | None = None
    device: str = "cpu"
    continue_from: Path | None = None
    stop_after: int | None = None
    batch_size: int | None = None  # mosaics, or a refiner's crops
    memory: float = BUDGET_BYTES / 1e9  # gigabytes of decoded photographs

    @property
    def last_round(self) -> int:
        return self.stop_after or self.rounds


class Round(NamedTuple):
    """The state of a run after one round."""

    number: int
    loss: float
    validation: str
    saved: bool


class Run:
    """Trains into `out`, which holds the round that has validated best so far.

    A stage that stops short of the schedule's end keeps its latest round, to be continued from.
    With `resume`, the run goes on from the checkpoint beside `out`, if a round of it has ended.
    """

    def __init__(
        self,
        data_sets: Sequence[DataSet],
        validation: Sequence[Photograph],
        out: Path,
        recipe: Recipe,
        resume: bool = False,
    ) -> None:
        self._out, self._recipe = out, recipe
        device = worker_device(checked_device(recipe.device))
        if device.type == "cuda":
            torch.backends.cudnn.deterministic = True
        torch.manual_seed(recipe.seed)
        start = starting_point(recipe.model, recipe.continue_from or recipe.init, recipe.backbone)
        if recipe.batch_size and isinstance(start.model, WindowModel):
            raise ValueError("--batch-size is for the single-stage model")
        self._progress = _first_progress(recipe, start, data_digest(data_sets, validation))
        first_step = self.rounds_done * recipe.steps
        training = [one for part in data_sets for one in part.photographs]
        checkpoint = None
        if resume:
            format_1_data = format_1_data_digest([*training, *validation])
            self._progress, checkpoint = resumed_progress(out, self._progress, format_1_data)
        self.is_resumed = checkpoint is not None

        has_landmark_labels = any(map(_has_landmarks, training))
        if checkpoint:
            start = start.with_landmarks("landmarks" in checkpoint.header.get("outputs", ()))
        elif has_landmark_labels:
            start = start.with_landmarks(True)
        self._lender = start.weights if start.has_landmarks and not has_landmark_labels else None
        start.network.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        rate, pretrained = self._progress.settings[RATE], self._progress.pretrained
        total_steps = recipe.rounds * recipe.steps
        self._optimizer = Optimizer(start.network, rate, total_steps, pretrained, first_step)

        # With a merit on record, the weights beside it are already this run's.
        claims = checkpoint is None and self._progress.best == -math.inf and worker_rank() == 0
        with claiming(checkpoint_path(out), start.model) if claims else nullcontext():
            last_step = max(self.rounds_done * recipe.steps - 1, 0)
            working_set = WorkingSet(data_sets, last_step, round(recipe.memory * 1e9))
            if self._lender:
                lend_landmarks(self._lender, working_set.scenes)
            held_out = read_scenes(validation, _HELD_OUT_BYTES)
            self.task = _task(start, working_set, held_out, recipe.batch_size)
        if checkpoint:
            restore(checkpoint, self.task, self._optimizer)
        keep_freed_memory()
        self._step = fastest_step(self.task, self._optimizer)

    @property
    def rounds_done(self) -> int:
        """Of the whole schedule, earlier stages included."""
        return self._progress.rounds

    def rounds(self, on_step: Callable[[], object] = lambda: None) -> Iterator[Round]:
        """Train the remaining rounds, with a checkpoint after each."""
        task, recipe, progress = self.task, self._recipe, self._progress
        if self.is_resumed and not self._out.exists() and worker_rank() == 0:
            self._keep_if_best(task.validate())  # there may be no round left to write it
        while progress.rounds < recipe.last_round:
            steps = range(progress.rounds * recipe.steps, (progress.rounds + 1) * recipe.steps)
            loss = train_round(task, self._step, steps, recipe.seed, on_step)
            if not math.isfinite(loss):
                raise ValueError("the loss is no longer finite: lower the learning rate")
            progress.rounds += 1
            if worker_rank() > 0:
                continue
            trained = task.validate()
            saved = self._keep_if_best(trained)
            save_checkpoint(checkpoint_path(self._out), task, self._optimizer, asdict(progress))
            yield Round(progress.rounds, loss, trained.summary, saved)

    def _keep_if_best(self, trained: Trained) -> bool:
        ends_schedule = self._recipe.last_round == self._recipe.rounds
        if ends_schedule and trained.merit < self._progress.best:
            return False
        self._progress.best = trained.merit
        if self._lender:
            trained = keep_landmark_refiner(trained, self._lender)
        header = {**trained.model.header(), "training": asdict(self._progress)}
        write_weights(self._out, header, trained.tensors)
        return True


def _first_progress(recipe: Recipe, start: Start, data: str) -> Progress:
    """Return where the run begins: at round 0, or where the stage before it ended."""
    if recipe.last_round > recipe.rounds:
        raise ValueError(f"--stop-after {recipe.stop_after} is past the {recipe.rounds} rounds")
    settings = {"model": start.architecture, "steps": recipe.steps, "seed": recipe.seed}
    rounds, pretrained = 0, tuple(start.pretrained)
    rate = _FINE_TUNING_RATE if recipe.init else LEARNING_RATE
    if recipe.continue_from and start.weights:
        path, before = recipe.continue_from, recorded_progress(start.weights)
        if before is None:
            raise ValueError(f"{path} records no schedule to continue; fine-tune it with --init")
        # Another seed would hold out photographs that the stages before have learnt from.
        check_same_run(path, before.settings, settings)
        if before.rounds >= recipe.last_round:
            raise ValueError(
                f"{path} is from round {before.rounds}, and this stage ends at {recipe.last_round}"
            )
        rounds, pretrained, rate = before.rounds, before.pretrained, before.settings[RATE]
    if recipe.init in MODELS:
        origin = recipe.init
    elif start.weights and start.architecture == REFINER:
        origin = str(start.weights.header.get("checksum"))  # it covers the first stage too
    else:
        origin = network_digest(start.network) if start.weights or recipe.backbone else "new"
    settings |= {RATE: recipe.learning_rate or rate, DATA: data, ORIGIN: origin}
    settings["batch size"] = recipe.batch_size
    return Progress(settings, rounds, pretrained=pretrained)


def _has_landmarks(photograph: Photograph) -> bool:
    return photograph.landmarks is not None and bool(np.isfinite(photograph.landmarks).any())


def _task(
    start: Start, training: WorkingSet, validation: Sequence[Scene], batch_size: int | None
) -> Task:
    if isinstance(start.model, WindowModel):
        return WindowTask(start.model, start.network, training, validation)
    if isinstance(start.network, RefinerNetwork):
        assert start.weights
        both_stages = start.model, start.weights.tensors, start.network
        return RefinerTask(*both_stages, training, validation, batch_size or CROPS_IN_A_BATCH)
    assert isinstance(start.network, SingleStageNetwork)
    return SingleStageTask(start.network, training, validation, batch_size or BATCH_SIZE)
