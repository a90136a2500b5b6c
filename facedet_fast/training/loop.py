"""The training loop, for any network that comes with a `Task`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn

_LEARNING_RATE = 3e-3
_WEIGHT_DECAY = 0.05
_WARM_UP_SHARE = 0.02


class Task(Protocol):
    """What differs from one network to another."""

    architecture: str

    def batches(self, network: nn.Module, steps: int) -> Iterator[tuple[Tensor, ...]]:
        """Return one round's batches, each the inputs and then the targets.

        `network` is in eval mode until this returns.
        """

    def loss(self, outputs: Tensor, *targets: Tensor) -> Tensor:
        """Return the scalar to minimise."""

    def validate(self, network: nn.Module) -> float:
        """Return a figure of merit on held-out photographs. Higher is better."""


@dataclass(frozen=True)
class Round:
    """The state of a run after one round."""

    number: int
    loss: float
    validation: float


def fit(network: nn.Module, task: Task, rounds: int, steps: int) -> Iterator[Round]:
    """Train `network` in place, pausing in eval mode after each round of `steps` batches."""
    network.to(memory_format=torch.channels_last).eval()
    optimizer = _optimizer(network)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: _rate_factor(step, rounds * steps)
    )
    bfloat16 = _has_fast_bfloat16()
    for number in range(1, rounds + 1):
        batches = task.batches(network, steps)
        network.train()
        total_loss = 0.0
        for inputs, *targets in batches:
            with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
                outputs = network(inputs)
            loss = task.loss(outputs.float(), *targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            total_loss += loss.item()
        network.eval()
        yield Round(number, total_loss / steps, task.validate(network))


def _optimizer(network: nn.Module) -> torch.optim.Optimizer:
    kernels = [parameter for parameter in network.parameters() if parameter.ndim > 1]
    scales_and_biases = [parameter for parameter in network.parameters() if parameter.ndim <= 1]
    return torch.optim.AdamW(
        [
            {"params": kernels, "weight_decay": _WEIGHT_DECAY},
            {"params": scales_and_biases, "weight_decay": 0.0},
        ],
        lr=_LEARNING_RATE,
    )


def _rate_factor(step: int, total_steps: int) -> float:
    warm_up = min(1.0, (step + 1) / (_WARM_UP_SHARE * total_steps))
    return warm_up * (1 + math.cos(math.pi * step / total_steps)) / 2


def _has_fast_bfloat16() -> bool:
    """Without these instructions bfloat16 is emulated, and slower than float32."""
    return torch.cpu._is_avx512_bf16_supported()
