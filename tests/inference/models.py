"""Small models with random weights, and the comparison of an optimised one with its original."""

import copy

import torch
from torch import nn
from torch.utils._pytree import tree_flatten, tree_map_only

from facedet_fast import optimize_for_inference


class Functional(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def block(inputs=4, outputs=4):
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


@torch.no_grad()
def trained(model):
    """The model in eval mode, with BatchNorms that do something."""
    for module in model.modules():
        if isinstance(module, (nn.BatchNorm1d, nn.BatchNorm2d)) and module.track_running_stats:
            module.running_mean.normal_(0, 0.2)
            module.running_var.uniform_(0.6, 1.6)
            if module.affine:
                module.weight.uniform_(0.6, 1.3)
                module.bias.normal_(0, 0.2)
    return model.eval()


def assert_same_results(actual, expected, tolerance=2e-5):
    (leaves, structure), (wanted, wanted_structure) = tree_flatten(actual), tree_flatten(expected)
    assert structure == wanted_structure
    for leaf, other in zip(leaves, wanted, strict=True):
        size = float(other.abs().max()) if torch.is_tensor(other) and other.numel() else 0
        torch.testing.assert_close(leaf, other, rtol=0, atol=tolerance * size)


@torch.no_grad()
def assert_same_call(fast, model, *args, **kwargs):
    """Also of what they do to their arguments."""
    own_args = tree_map_only(torch.Tensor, torch.clone, args)
    result = fast(*own_args, **kwargs)
    assert_same_results((result, own_args), (model(*args, **kwargs), args))
    return result


def check(model, *args):
    """Optimise a model, compare two calls with its own, and return what `repr` then says."""
    fast = optimize_for_inference(trained(model))
    for _ in range(2):
        assert_same_call(fast, model, *copy.deepcopy(args or (torch.randn(2, 4, 9, 7),)))
    return fast.extra_repr()


def assert_one_run(report):
    assert report.startswith("fused into 1 native run: "), report
    assert "left in torch" not in report
