"""The training loop, for any network that comes with a `Task`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from facedet_fast.detector.model import SingleStageModel, WindowModel
from facedet_fast.training.forward import training_module
from facedet_fast.training.optimizer import Optimizer
from facedet_fast.training.workers import worker_rank

Model = SingleStageModel | WindowModel
Sample = tuple[np.ndarray, np.ndarray, np.ndarray]  # RGB pixels, xyxy boxes and landmarks


class Trained(NamedTuple):
    """The contents of a weights file, and how well they do on the held-out photographs."""

    model: Model
    tensors: dict[str, np.ndarray]
    merit: float  # higher is better
    summary: str


class Task(Protocol):
    """What differs from one network to another."""

    @property
    def model(self) -> Model: ...

    @property
    def network(self) -> nn.Module: ...

    def batches(self, rng: np.random.Generator, steps: range) -> Iterator[tuple[Tensor, Any]]:
        """Return one round's inputs and targets. The network is in eval mode until this returns."""

    def loss(self, outputs: Any, targets: Any) -> Tensor:
        """Return the scalar to minimise."""

    def validate(self) -> Trained:
        """Export the network, and measure it on the held-out photographs."""

    def sheet(self, rng: np.random.Generator, count: int) -> Sequence[Sample]:
        """Return augmented samples to look at."""

    def state(self) -> dict[str, Tensor]:
        """Return what the task has learnt that later rounds depend on."""

    def restore(self, state: dict[str, Tensor]) -> None:
        """Undo `state`."""


def train_round(
    task: Task,
    optimizer: Optimizer,
    steps: range,
    seed: int,
    on_step: Callable[[], object] = lambda: None,
    module: nn.Module | None = None,
) -> float:
    """Take those `steps` of a run and return their mean loss. The network ends in eval mode.

    Each round draws its own random numbers, so a resumed run equals an unbroken one. `module` takes
    a batch to the network's outputs; by default it is `training_module`'s.
    """
    rng = np.random.default_rng([seed % 2**64, steps.start, worker_rank()])
    torch.manual_seed(int(rng.integers(2**63)))
    network = task.network.eval()
    module = module or training_module(network)
    batches = task.batches(rng, steps)
    network.train()
    total_loss = 0.0
    for step, (inputs, targets) in zip(steps, batches, strict=True):
        loss = task.loss(module(inputs), targets)
        network.zero_grad()
        loss.backward()
        optimizer.step(step)
        total_loss += loss.item()
        on_step()
    network.eval()
    return total_loss / len(steps)
