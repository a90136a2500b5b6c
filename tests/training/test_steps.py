import copy
from functools import partial

import numpy as np
import pytest
import torch

from facedet_fast.detector.architecture import default_model
from facedet_fast.detector.single_stage import SingleStageNetwork
from facedet_fast.training import losses
from facedet_fast.training.forward import training_module
from facedet_fast.training.loop import train_round
from facedet_fast.training.optimizer import Optimizer
from facedet_fast.training.prefetching import ahead
from facedet_fast.training.single_stage_task import SingleStageTask
from facedet_fast.training.steps import ReplayedStep, Step

BOX = (170, 120, 227, 192)


def test_decoding_every_cell_as_a_gpu_does_changes_no_gradient(make_working_set, monkeypatch):
    points = np.float32([[[185, 145], [212, 145], [199, 160], [188, 175], [np.nan, np.nan]]])
    network = SingleStageNetwork(default_model(landmarks=True))
    task = SingleStageTask(network, make_working_set(BOX, landmarks=points), [], batch_size=3)
    _, *targets = next(task.batches(np.random.default_rng(0), range(1)))
    torch.manual_seed(0)
    outputs = [torch.randn(3, 15, *roles.shape[1:], requires_grad=True) for roles in targets[2::2]]
    picked = torch.autograd.grad(task.loss(outputs, targets), outputs)
    monkeypatch.setattr(losses, "_cells_to_decode", lambda has_face: slice(None))
    torch.testing.assert_close(torch.autograd.grad(task.loss(outputs, targets), outputs), picked)
    assert picked[0][:, 5:].any()


@pytest.mark.parametrize("threads", [1, 5])
def test_jobs_are_taken_as_far_ahead_on_any_number_of_threads(threads):
    results = []
    jobs = (partial(tuple, [nth, len(results)]) for nth in range(40))
    for result in ahead(lambda job: job(), jobs, threads):
        results.append(result)
    assert results == [(nth, max(nth - 16, 0)) for nth in range(40)]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_a_gpu_a_replayed_step_learns_as_a_launched_one(make_working_set, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    start = SingleStageNetwork(default_model()).to("cuda", memory_format=torch.channels_last)
    learnt = []
    for kind in Step, ReplayedStep:
        network = copy.deepcopy(start)
        task = SingleStageTask(network, make_working_set(BOX), [], batch_size=4)
        step = kind(task, training_module(network), Optimizer(network, 1e-3, 30))
        train_round(task, step, range(30), seed=0)
        learnt.append(network.state_dict())
    torch.testing.assert_close(*learnt)
    assert not torch.equal(learnt[0]["stem.conv.weight"], start.stem.conv.weight)
