import numpy as np
import pytest
import torch

from facedet_fast import Detector, box_iou
from facedet_fast.datasets import Photograph
from facedet_fast.detector.architecture import default_model, model_on
from facedet_fast.detector.cpu_runner import CpuRunner
from facedet_fast.detector.single_stage import SingleStageNetwork
from facedet_fast.detector.weights import read_weights
from facedet_fast.graph import IMAGE, Conv, Grid
from facedet_fast.reports.sample import sample_photograph
from facedet_fast.training import targets
from facedet_fast.training.faces import BOX, POINTS
from facedet_fast.training.forward import training_module
from facedet_fast.training.loop import train_round
from facedet_fast.training.losses import head_loss, window_loss
from facedet_fast.training.mosaics import TILE_COLUMNS, Shown
from facedet_fast.training.optimizer import Optimizer
from facedet_fast.training.samples import BACKGROUND, FACE, IGNORED, UNUSABLE
from facedet_fast.training.scenes import Scene, as_rgb
from facedet_fast.training.single_stage_task import SingleStageTask, as_batch
from facedet_fast.training.starting_point import lend_landmarks
from facedet_fast.training.steps import Step
from facedet_fast.windows.networks import WINDOW_NETWORKS


def overfit(task, batch, steps):
    task.batches = lambda rng, steps: iter([batch] * len(steps))
    optimizer = Optimizer(task.network.to(memory_format=torch.channels_last), 1e-2, steps)
    step = Step(task, training_module(task.network), optimizer)
    train_round(task, step, range(steps - 5), seed=0)
    return train_round(task, step, range(steps - 5, steps), seed=0)


@pytest.mark.parametrize("architecture", WINDOW_NETWORKS)
def test_a_window_network_overfits_ten_samples(architecture):
    class TenWindows:
        network = WINDOW_NETWORKS[architecture]()

        def loss(self, outputs, truth):
            return window_loss(outputs.float(), *truth)

        def review(self, outputs, truth):
            pass

    crops, labels = torch.rand(10, 3, 32, 32), torch.tensor([FACE, BACKGROUND] * 5)
    assert overfit(TenWindows(), (crops, labels, torch.rand(10, 4) - 0.5), 250) < 0.01
    assert ((TenWindows.network(crops)[:, 0] > 0) == labels).all()


def test_the_single_stage_network_overfits_ten_samples_and_finds_them(make_working_set):
    rng, faces = np.random.default_rng(0), []
    words = rng.integers(0, 2**32, (10, 64, 64), np.uint32) & 0x3F3F3F
    for picture, height in zip(words, np.linspace(12, 56, 10).astype(int).tolist(), strict=True):
        (x, y), width = rng.integers(0, 64 - height, 2), height * 3 // 4
        picture[y : y + height, x : x + width] |= 0xC0C0C0
        points = [x, y] + rng.random((5, 2)) * [width, height]
        points[rng.random(5) < 0.2] = np.nan
        faces.append(np.float32([x, y, x + width, y + height, 1, *points.flat]))
    nodes = [Conv("s4", IMAGE, 16, kernel=4, stride=4)]
    nodes += [Conv(f"s{2 * stride}", f"s{stride}", 32, stride=2) for stride in (4, 8, 16)]
    network = SingleStageNetwork(model_on(nodes, "s8", "s16", "s32", landmarks=True))
    task = SingleStageTask(network, make_working_set((10, 10, 50, 60)), [])
    shown = Shown(np.stack(faces), np.arange(11), np.zeros((10, 1, TILE_COLUMNS)))
    overfit(task, (as_batch(words), *task.targets_of(shown, 64)), 150)
    runner = CpuRunner(network.model, network.export([as_batch(words)[:, :3]]), "auto")
    for picture, face in zip(words, faces, strict=True):
        found = runner.find_faces(as_rgb(picture), 1.0, 0.5, 1)
        assert len(found) == 1
        assert box_iou(found.boxes, face[None, BOX]).item() > 0.8
        errors = np.abs(found.landmarks.ravel() - face[POINTS])
        assert np.nanmean(errors) < 0.05 * (face[3] - face[1])


@pytest.mark.parametrize("chance", [0.2, 0.7])
def test_a_soft_label_teaches_as_a_face_that_often_and_else_as_background(chance):
    model = default_model()
    outputs = torch.randn(1, 5, 1, 2, generator=torch.Generator().manual_seed(0)) / 4

    def gradient(roles, chance):
        leaf = outputs.clone().requires_grad_()
        faces = torch.tensor([[-20, -24, 24, 24, chance, *[torch.nan] * 10]])
        owners = torch.zeros(1, 1, 2, dtype=torch.int64)
        loss = head_loss(leaf, model, Grid(5, 16, 2.0), torch.tensor([[roles]]), owners, faces)
        return torch.autograd.grad(loss, leaf)[0]

    on_face = [targets.POSITIVE, targets.NEARBY]
    face, background = gradient(on_face, 1.0), gradient([targets.BACKGROUND] * 2, 1.0)
    torch.testing.assert_close(gradient(on_face, chance), chance * face + (1 - chance) * background)


def test_weights_lend_their_landmarks_to_the_faces_that_they_find(tmp_path):
    path = tmp_path / "portrait.png"
    sample_photograph().save(path)
    found = Detector()(path)
    boxes = np.float32([[0, 0, 40, 40], found.boxes[0] + 3])
    scene = Scene(Photograph(path, boxes, np.zeros(2, bool)))
    lend_landmarks(read_weights(), [scene])
    assert np.isnan(scene.faces[0, POINTS]).all()
    np.testing.assert_allclose(scene.faces[1, POINTS], found.landmarks.ravel(), atol=1e-3)


def test_a_later_stage_rejoins_the_schedule_after_a_short_warm_up():
    network = torch.nn.Conv2d(16, 16, 1)
    whole, stage = Optimizer(network, 1e-2, 9000), Optimizer(network, 1e-2, 9000, first_step=6000)
    assert 0 < stage.rate_at(6000) < 0.1 * whole.rate_at(6000)
    assert all(stage.rate_at(step) == whole.rate_at(step) for step in range(6020, 9000))


def test_a_pretrained_layer_is_frozen_and_then_learns_at_a_tenth_of_the_rate():
    network = torch.nn.Sequential(*(torch.nn.Conv2d(16, 16, 1) for _ in range(2)))
    optimizer = Optimizer(network, 1e-2, 100, pretrained=["0"])
    for step, share in (5, 0), (20, 0.1):
        before = [layer.bias.detach().clone() for layer in network]
        for parameter in network.parameters():
            parameter.grad = torch.ones_like(parameter)
        optimizer.go_to(step)
        optimizer.step()
        old, new = (start - layer.bias for start, layer in zip(before, network, strict=True))
        assert new.min() > 0
        torch.testing.assert_close(old, new * share)


def test_each_label_teaches_only_what_it_should():
    outputs = torch.ones(4, 5, requires_grad=True)
    labels = torch.tensor([FACE, BACKGROUND, IGNORED, UNUSABLE])
    window_loss(outputs, labels, torch.zeros(4, 4)).backward()
    assert outputs.grad[:, 0].sign().tolist() == [-1, 1, 0, 0]
    assert outputs.grad[:, 1].sign().tolist() == [1, 0, 1, 0]
