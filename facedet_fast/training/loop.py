"""The training loop, for any network that comes with a `Task`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from facedet_fast.training.export import Export
from facedet_fast.training.optimizer import Optimizer
from facedet_fast.training.workers import worker_rank


class Task(Protocol):
    """What differs from one network to another."""

    metric: str  # what `validate` measures

    @property
    def network(self) -> nn.Module: ...

    def batches(self, rng: np.random.Generator, steps: int) -> Iterator[tuple[Tensor, Any]]:
        """Return one round's inputs and targets. The network is in eval mode until this returns."""

    def loss(self, outputs: Any, targets: Any) -> Tensor:
        """Return the scalar to minimise."""

    def validate(self) -> float:
        """Return a figure of merit on held-out photographs. Higher is better."""

    def sheet(
        self, rng: np.random.Generator, count: int
    ) -> Sequence[tuple[np.ndarray, np.ndarray]]:
        """Return augmented samples to look at: RGB pixels, and the xyxy boxes of their faces."""

    def export(self) -> Export:
        """Return the contents of the network's weights file."""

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
    wrapped: nn.Module | None = None,
) -> float:
    """Take those `steps` of a run and return their mean loss. The network ends in eval mode.

    Each round draws its own random numbers, so a resumed run equals an unbroken one. `wrapped` is
    called in place of the network.
    """
    rng = np.random.default_rng([seed % 2**64, steps.start, worker_rank()])
    torch.manual_seed(int(rng.integers(2**63)))
    network = task.network.eval()
    device = next(network.parameters()).device
    dtype = torch.bfloat16 if has_fast_bfloat16(device) else torch.float32
    batches = task.batches(rng, len(steps))
    network.train()
    total_loss = 0.0
    for step, (inputs, targets) in zip(steps, batches, strict=True):
        with torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
            pixels = inputs.to(device).to(dtype, memory_format=torch.channels_last)
            outputs = (wrapped or network)(pixels)
        loss = task.loss(outputs, targets)
        network.zero_grad()
        loss.backward()
        optimizer.step(step)
        total_loss += loss.item()
        on_step()
    network.eval()
    return total_loss / len(steps)


def has_fast_bfloat16(device: torch.device) -> bool:
    """Without these instructions bfloat16 is emulated, and slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.cpu.get_capabilities().get("avx512_bf16", False)
