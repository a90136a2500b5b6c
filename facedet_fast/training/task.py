"""What the training loop asks of a kind of network."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from torch import Tensor, nn

from facedet_fast.detector.model import SingleStageModel, WindowModel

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

    def batches(self, rng: np.random.Generator, steps: range) -> Iterator[Sequence[Tensor]]:
        """Return each step's input and then its targets. Until then the network is in eval mode."""

    def loss(self, outputs: Any, targets: Sequence[Tensor]) -> Tensor:
        """Return the scalar to minimise."""

    def review(self, outputs: Any, targets: Sequence[Tensor]) -> None:
        """Learn from a step what later batches should show."""

    def validate(self) -> Trained:
        """Export the network, and measure it on the held-out photographs."""

    def sheet(self, rng: np.random.Generator, count: int) -> Sequence[Sample]:
        """Return augmented samples to look at."""

    def state(self) -> dict[str, Tensor]:
        """Return what the task has learnt that later rounds depend on."""

    def restore(self, state: dict[str, Tensor]) -> None:
        """Undo `state`."""
