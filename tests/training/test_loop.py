import numpy as np
import pytest
import torch

from facedet_fast import box_iou
from facedet_fast.detector.cpu_runner import CpuRunner
from facedet_fast.detector.layers import IMAGE, Layer, heads
from facedet_fast.detector.plan import Plan
from facedet_fast.detector.single_stage import SingleStageNetwork
from facedet_fast.training.export import export_single_stage
from facedet_fast.training.loop import train_round
from facedet_fast.training.losses import window_loss
from facedet_fast.training.mosaics import Mosaic
from facedet_fast.training.optimizer import Optimizer
from facedet_fast.training.samples import BACKGROUND, FACE, IGNORED, UNUSABLE
from facedet_fast.training.scenes import as_rgb
from facedet_fast.training.single_stage_task import SingleStageTask, pixels_of
from facedet_fast.windows.networks import WINDOW_NETWORKS


def overfit(task, batch, steps):
    task.batches = lambda rng, count: iter([batch] * count)
    optimizer = Optimizer(task.network.to(memory_format=torch.channels_last), 1e-2, steps)
    train_round(task, optimizer, range(steps - 5), seed=0)
    return train_round(task, optimizer, range(steps - 5, steps), seed=0)


@pytest.mark.parametrize("architecture", WINDOW_NETWORKS)
def test_a_window_network_overfits_ten_samples(architecture):
    class TenWindows:
        network = WINDOW_NETWORKS[architecture]()

        def loss(self, outputs, targets):
            return window_loss(outputs.float(), *targets)

    crops, labels = torch.rand(10, 3, 32, 32), torch.tensor([FACE, BACKGROUND] * 5)
    assert overfit(TenWindows(), (crops, (labels, torch.rand(10, 4) - 0.5)), 250) < 0.01
    assert ((TenWindows.network(crops)[:, 0] > 0) == labels).all()


def test_the_single_stage_network_overfits_ten_samples_and_its_plan_finds_them(make_scene):
    rng, mosaics = np.random.default_rng(0), []
    for height in np.linspace(12, 56, 10).astype(int).tolist():
        words = rng.integers(0, 2**32, (64, 64), np.uint32) & 0x3F3F3F
        x, y = rng.integers(0, 64 - height, 2)
        words[y : y + height, x : x + height * 3 // 4] |= 0xC0C0C0
        mosaics.append(Mosaic(words, np.float32([[x, y, x + height * 3 // 4, y + height, 0]]), []))
    layers = [Layer("s4", IMAGE, 16, kernel=4, stride=4)]
    layers += [Layer(f"s{2 * stride}", f"s{stride}", 32, stride=2) for stride in (4, 8, 16)]
    network = SingleStageNetwork(layers + heads("s8", "s16", "s32"))
    task = SingleStageTask(network, [make_scene((10, 10, 50, 60))], [])
    overfit(task, (pixels_of(mosaics), mosaics), 150)
    header, tensors = export_single_stage(network, [pixels_of(mosaics)])
    runner = CpuRunner(Plan.of(header["layers"], tensors), "auto")
    for mosaic in mosaics:
        boxes, _ = runner.detect(as_rgb(mosaic.words), 1.0, 0.5, 1)
        assert len(boxes) == 1
        assert box_iou(boxes, mosaic.faces[:, :4]).item() > 0.8


def test_a_pretrained_layer_is_frozen_and_then_learns_at_a_tenth_of_the_rate():
    network = torch.nn.Sequential(*(torch.nn.Conv2d(16, 16, 1) for _ in range(2)))
    optimizer = Optimizer(network, 1e-2, 100, pretrained=["0"])
    for step, share in (5, 0), (20, 0.1):
        before = [layer.bias.detach().clone() for layer in network]
        for parameter in network.parameters():
            parameter.grad = torch.ones_like(parameter)
        optimizer.step(step)
        old, new = (start - layer.bias for start, layer in zip(before, network, strict=True))
        assert new.min() > 0
        torch.testing.assert_close(old, new * share)


def test_each_label_teaches_only_what_it_should():
    outputs = torch.ones(4, 5, requires_grad=True)
    labels = torch.tensor([FACE, BACKGROUND, IGNORED, UNUSABLE])
    window_loss(outputs, labels, torch.zeros(4, 4)).backward()
    assert outputs.grad[:, 0].sign().tolist() == [-1, 1, 0, 0]
    assert outputs.grad[:, 1].sign().tolist() == [1, 0, 1, 0]
