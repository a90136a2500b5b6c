"""One step of training, launched op by op or replayed as a CUDA graph."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from facedet_fast.training.forward import training_module
from facedet_fast.training.optimizer import Optimizer
from facedet_fast.training.single_stage_task import SingleStageTask
from facedet_fast.training.task import Task
from facedet_fast.training.workers import is_launched, with_shared_gradients


class Outcome(NamedTuple):
    """It holds until the next step."""

    loss: Tensor
    outputs: Any


class Step:
    """Learns from a batch. `module` takes its inputs to the outputs of the task's network."""

    def __init__(self, task: Task, module: nn.Module, optimizer: Optimizer) -> None:
        self._task, self._module, self.optimizer = task, module, optimizer

    def __call__(self, number: int, batch: Sequence[Tensor]) -> Outcome:
        """Take the run's step `number`, counted from 0."""
        self.optimizer.go_to(number)
        return self._learn(batch)

    def _learn(self, batch: Sequence[Tensor]) -> Outcome:
        inputs, *targets = batch
        outputs = self._module(inputs)
        loss = self._task.loss(outputs, targets)
        self._task.network.zero_grad()
        loss.backward()
        self.optimizer.step()
        return Outcome(loss.detach(), outputs)


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    batch: list[Tensor]
    outcome: Outcome


class ReplayedStep(Step):
    """Records the step for each shape of batch, as launching its kernels takes longer than they do.

    The loss must have fixed shapes and never wait for the GPU.
    """

    def __init__(self, task: Task, module: nn.Module, optimizer: Optimizer) -> None:
        super().__init__(task, module, optimizer)
        self._stream = torch.cuda.Stream(next(module.parameters()).device)
        self._pool = torch.cuda.graph_pool_handle()
        self._recordings: dict[tuple[torch.Size, ...], _Recording | None] = {}

    def _learn(self, batch: Sequence[Tensor]) -> Outcome:
        caller = torch.cuda.current_stream(self._stream.device)
        self._stream.wait_stream(caller)
        with torch.cuda.stream(self._stream):  # the default stream cannot be recorded
            outcome = self._learn_on_own_stream(batch)
        caller.wait_stream(self._stream)
        return outcome

    def _learn_on_own_stream(self, batch: Sequence[Tensor]) -> Outcome:
        shapes = tuple(tensor.shape for tensor in batch)
        if shapes not in self._recordings:  # cuDNN's plans and the momenta are made first
            self._recordings[shapes] = None
            return super()._learn(batch)
        recording = self._recordings[shapes] = self._recordings[shapes] or self._record(batch)
        for recorded, given in zip(recording.batch, batch, strict=True):
            recorded.copy_(given)
        recording.graph.replay()
        return recording.outcome

    def _record(self, like: Sequence[Tensor]) -> _Recording:
        graph, batch = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in like]
        # Other threads go on copying batches to the GPU.
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            return _Recording(graph, batch, super()._learn(batch))


def fastest_step(task: Task, optimizer: Optimizer) -> Step:
    """Return the step that suits the task's network and its device."""
    module = training_module(task.network)
    if is_launched():
        return Step(task, with_shared_gradients(module), optimizer)
    can_replay = next(module.parameters()).is_cuda and isinstance(task, SingleStageTask)
    return (ReplayedStep if can_replay else Step)(task, module, optimizer)
