import torch

from facedet_fast.detector.networks import window_network
from facedet_fast.training.loop import fit
from facedet_fast.training.losses import window_loss
from facedet_fast.training.samples import BACKGROUND, FACE, IGNORED, UNUSABLE


class TenSamples:
    def __init__(self):
        self.crops = torch.rand(10, 3, 32, 32)
        self.labels = torch.tensor([FACE, BACKGROUND] * 5)
        self.offsets = torch.rand(10, 4) - 0.5

    def batches(self, network, steps):
        return iter([(self.crops, self.labels, self.offsets)] * steps)

    loss = staticmethod(window_loss)

    def validate(self, network):
        return ((network(self.crops)[:, 0] > 0) == self.labels).float().mean().item()


def test_overfits_ten_samples():
    torch.manual_seed(0)
    *_, last = fit(window_network(), TenSamples(), rounds=5, steps=50)
    assert last.loss < 0.01
    assert last.validation == 1


def test_each_label_teaches_only_what_it_should():
    outputs = torch.ones(4, 5, requires_grad=True)
    labels = torch.tensor([FACE, BACKGROUND, IGNORED, UNUSABLE])
    window_loss(outputs, labels, torch.zeros(4, 4)).backward()
    assert outputs.grad[:, 0].sign().tolist() == [-1, 1, 0, 0]
    assert outputs.grad[:, 1].sign().tolist() == [1, 0, 1, 0]
