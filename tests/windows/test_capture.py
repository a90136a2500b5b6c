"""What a torch.fx trace does not show gives the classifier's scores, or a refusal that names it."""

import copy
import functools
import pickle

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

from facedet_fast import share_features
from facedet_fast.reference import window_scores
from tests.windows.test_sharing import Functional


def classifier(*extra):
    layers = nn.Conv2d(3, 4, 3, padding=1), *extra, nn.Flatten(), nn.Linear(256, 2)
    return nn.Sequential(*layers).double().eval()


def assert_same_scores(model, shared=None):
    images = torch.rand(1, 3, 14, 12, dtype=torch.float64) * 255
    scores = (shared or share_features(model, 8, 2))(images)
    torch.testing.assert_close(scores, window_scores(model, images, 8, 2))


def clamp_output(module, inputs, output):
    return output.clamp(max=50)  # which no input from 0 to 1 would show


@pytest.mark.parametrize(("path", "place"), [("", "the model"), ("0", "'0'"), ("1", "'1'")])
def test_hooks_and_patches_are_refused_by_name(path, place):
    def changed(change):
        model = classifier(nn.Sequential(nn.ReLU()))
        change(model.get_submodule(path))
        return model

    def patch(module):
        forward = module.forward
        module.forward = lambda x: forward(x).clamp(max=50)

    for change, reason in [
        (lambda module: module.register_forward_hook(clamp_output), "forward hook"),
        (lambda module: module.register_forward_pre_hook(lambda *_: None), "forward hook"),
        (patch, "forward patched on the instance"),
    ]:
        with pytest.raises(ValueError, match=f"{place} .* {reason}"):
            share_features(changed(change), 8)


def test_global_hooks_and_patched_classes_are_refused(monkeypatch):
    with (
        nn.modules.module.register_module_forward_hook(clamp_output),
        pytest.raises(ValueError, match="global forward hook"),
    ):
        share_features(classifier(), 8)
    capped = functools.wraps(nn.ReLU.forward)(lambda self, x: x.clamp(0, 50))
    monkeypatch.setattr(nn.ReLU, "forward", capped)
    with pytest.raises(ValueError, match=r"ReLU.* patched on the class"):
        share_features(classifier(nn.ReLU()), 8)


def test_an_overridden_call_is_traced():
    class Capped(nn.Sequential):
        def __call__(self, x):
            return super().__call__(x.clamp(max=50))

    assert_same_scores(Capped(classifier()))


def add_through_an_alias(x):
    original = x
    x += x.clamp(min=50)
    return x * original


def clamp_and_drop_the_result(x):
    x.contiguous().clamp_(max=50)
    return x


def write_to_out(x):
    other = x * 2
    torch.clamp(x, max=50, out=other)
    return x + other


def read_before_writing(x):
    before = x * 1
    x.relu_()
    return x + before


@pytest.mark.parametrize(
    "function", [add_through_an_alias, clamp_and_drop_the_result, write_to_out, read_before_writing]
)
def test_in_place_writes_are_followed(function):
    model = classifier(Functional(function))
    assert_same_scores(model)
    with torch.inference_mode():
        assert_same_scores(model)


def clamp_under_a_view(x):
    view = x.flatten(1)
    x.clamp_(max=50)
    return view


def clamp_through_a_view(x):
    x.flatten(1).clamp_(max=50)
    return x


def count_calls(x, layer):
    layer.bias.add_(1)
    return layer(x)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (Functional(clamp_under_a_view), "clamp_.* another view"),
        (Functional(clamp_through_a_view), "clamp_.* another view"),
        (Functional(count_calls, nn.Conv2d(4, 4, 1)), "add_.* a weight"),
        (Functional(lambda x: x.clamp(max=50) if torch.is_tensor(x) else x), "does not show"),
        (Functional(lambda x: x + torch.rand(()) / 1000), "does not show"),
    ],
)
def test_what_cannot_be_followed_is_refused(layer, message):
    with pytest.raises(ValueError, match=message):
        share_features(classifier(layer), 8)


def normalise_then_prune(layer):
    prune.l1_unstructured(nn.utils.weight_norm(layer), "weight_v", 0.5)


@pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")
@pytest.mark.parametrize(
    "change",
    [
        lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
        nn.utils.weight_norm,
        nn.utils.spectral_norm,
        parametrizations.weight_norm,
        parametrizations.spectral_norm,
        normalise_then_prune,
    ],
)
def test_computed_weights(change):
    model = classifier()
    change(model[0]), change(model[-1])
    with torch.no_grad():
        for parameter in model.eval().parameters():
            parameter.mul_(torch.rand_like(parameter) + 0.5)  # as an optimiser's step
    state = copy.deepcopy(model.state_dict())
    shared = share_features(model, 8, 2)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    model(torch.zeros(1, 3, 8, 8, dtype=torch.float64))  # stacked hooks lag by one call
    assert_same_scores(model, pickle.loads(pickle.dumps(shared)))


def test_images_and_weights_without_memory():
    model, images = classifier(), torch.rand(1, 3, 8, 8, dtype=torch.float64)
    shared = share_features(model, 8)
    zeros = torch._efficientzerotensor(images.shape, dtype=images.dtype)
    assert torch.equal(shared(zeros), shared(images * 0))
    assert torch.equal(shared(torch._neg_view(images)), shared(-images))
    with pytest.raises(ValueError, match="outside vmap"):
        torch.vmap(shared)(images[None])
    model[0].weight.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match=r"'0\.weight' .* freed"):
        share_features(model, 8)
