"""The training loop, for any network that comes with a `Task`."""

from collections.abc import Callable

import numpy as np
import torch

from facedet_fast.training.steps import Step
from facedet_fast.training.task import Task
from facedet_fast.training.workers import worker_rank


def train_round(
    task: Task, step: Step, numbers: range, seed: int, on_step: Callable[[], object] = lambda: None
) -> float:
    """Take the steps with those `numbers` and return their mean loss.

    Each round draws its own random numbers, so a resumed run equals an unbroken one. The network
    ends in eval mode.
    """
    rng = np.random.default_rng([seed % 2**64, numbers.start, worker_rank()])
    torch.manual_seed(int(rng.integers(2**63)))
    task.network.eval()
    batches = task.batches(rng, numbers)
    task.network.train()
    total_loss = 0.0
    for number, batch in zip(numbers, batches, strict=True):
        loss, outputs = step(number, batch)
        task.review(outputs, batch[1:])
        total_loss += loss.item()
        on_step()
    task.network.eval()
    return total_loss / len(numbers)
