"""The optimised copy as a module: what it refuses, and how it is changed, saved and shared."""

import copy
import inspect
import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from facedet_fast import optimize_for_inference
from tests.inference.models import (
    assert_one_run,
    assert_same_call,
    assert_same_results,
    block,
    trained,
)


@pytest.fixture
def model():
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(8, 3)
    return trained(nn.Sequential(block(), block(4, 8), *head))


@pytest.fixture
def images():
    return torch.randn(2, 4, 9, 7)


def test_the_model_is_left_alone(model, images):
    before = repr(model), copy.deepcopy(model.state_dict())
    fast = optimize_for_inference(model)
    result = assert_same_call(fast, model, images)
    assert repr(model) == before[0]
    for state in model.state_dict(), fast.state_dict():
        torch.testing.assert_close(state, before[1], rtol=0, atol=0)
    assert all(weight.requires_grad for weight in model.parameters())
    assert inspect.signature(fast.forward) == inspect.signature(model.forward)
    nn.init.zeros_(model[0][0].weight)
    assert torch.equal(fast(images), result)


def test_refusals(model, images):
    with pytest.raises(TypeError, match="got function"):
        optimize_for_inference(lambda x: x)
    with pytest.raises(ValueError, match="backend must be one of"):
        optimize_for_inference(model, backend="cuda")
    with pytest.raises(ValueError, match="cannot run optimize_for_inference on a tensor on meta"):
        optimize_for_inference(model, backend="cpu")(images.to("meta"))
    fast = optimize_for_inference(model)
    with pytest.raises(RuntimeError, match="an input requires one"):
        fast(images.requires_grad_())
    with torch.no_grad():
        assert_same_results(fast(images), model(images))
    with pytest.raises(RuntimeError, match="cannot run in training mode"):
        fast.train()(images.detach())
    model[1][1].train()
    with pytest.raises(ValueError, match=r"layer '1\.1' is in training mode"):
        optimize_for_inference(model)
    with pytest.raises(ValueError, match="the model is in training mode"):
        optimize_for_inference(model.train())


@pytest.mark.parametrize(
    "change",
    [
        lambda module: module.load_state_dict({k: v * 2 for k, v in module.state_dict().items()}),
        lambda module: module[0][1].running_mean.add_(1),
        lambda module: setattr(module[0][0], "bias", nn.Parameter(torch.ones(4))),
        lambda module: setattr(module[0][0].weight, "data", torch.ones(4, 4, 3, 3)),
        lambda module: setattr(module[0][0], "stride", (2, 2)),
        lambda module: module.__setitem__(5, nn.Identity().eval()),
        lambda module: module.append(nn.ReLU().eval()),
        lambda module: module[0].insert(1, nn.Tanh().eval()),
        lambda module: module.pop(1) and module.pop(-1),
        lambda module: [buffer.add_(1) for buffer in module.buffers()],
        lambda module: module.half().float(),
        lambda module: module[0][1].train(),
    ],
)
def test_it_follows_changes_to_itself(model, images, change):
    fast = optimize_for_inference(model)
    before = fast(images)
    with torch.no_grad():
        change(fast), change(model)
    assert not torch.equal(assert_same_call(fast, model, images), before)
    assert "conv2d" in fast.extra_repr()


def test_it_follows_changes_through_a_layer_that_was_fetched_earlier(model, images):
    fast = optimize_for_inference(model)
    layers = [module[0][0] for module in (fast, model)]
    for change in [
        lambda layer: setattr(layer, "padding", (2, 2)),
        lambda layer: layer.weight.detach().mul_(2),
        lambda layer: layer.register_forward_hook(lambda _, inputs, output: -output),
    ]:
        before = assert_same_call(fast, model, images)
        for layer in layers:
            change(layer)
        assert not torch.equal(assert_same_call(fast, model, images), before)


def saved_and_loaded(module):
    file = io.BytesIO()
    torch.save(module, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.deepcopy,
        lambda m: pickle.loads(pickle.dumps(m)),
        saved_and_loaded,
        optimize_for_inference,
    ],
)
def test_copies(model, images, duplicate):
    fast = optimize_for_inference(model)
    expected = fast(images)
    with torch.inference_mode():
        other = duplicate(fast)
    nn.init.zeros_(fast[0][0].weight)
    assert torch.equal(other(images), expected)
    with torch.inference_mode():
        other.load_state_dict(fast.state_dict())
    assert torch.equal(other(images), fast(images))
    assert_one_run(other.extra_repr())


def test_threads_share_it_from_the_first_call(model):
    fast, batches = (
        optimize_for_inference(model),
        [torch.randn(2, 4, 5 + n % 7, 9) for n in range(40)],
    )
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda images: (fast(images), model(images)), batches))
    for result, expected in results:
        assert_same_results(result, expected.detach())
    assert_one_run(fast.extra_repr())


class Tagged(torch.Tensor):
    pass


class WithoutRelu(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        return args[0] if func is nn.functional.relu else func(*args, **(kwargs or {}))


@torch.no_grad()
def test_other_inputs_run_in_torch(model, images):
    features = trained(nn.Sequential(nn.Conv2d(4, 4, 3), nn.ReLU()))
    fast = optimize_for_inference(features)
    for unusual in images[0], images[:0], torch._neg_view(images), images.as_subclass(Tagged):
        result = fast(unusual)
        assert type(result) is type(unusual)
        assert torch.equal(result, features(unusual))
    assert torch.equal(torch.vmap(fast)(images), torch.vmap(features)(images))
    for context in torch.autocast("cpu"), WithoutRelu():
        with context:
            assert torch.equal(fast(images), features(images))
    with pytest.raises(RuntimeError, match="should be the same"):
        fast(images.double())
    assert torch.equal(fast.double()(images.double()), features.double()(images.double()))
    with pytest.raises(RuntimeError, match="should be the same"):
        fast(images)


def test_tools_that_trace_see_the_original_layers(model, images):
    fast = optimize_for_inference(model)
    expected = fast(images)
    with FlopCounterMode(display=False) as counter:
        fast(images)
    assert counter.get_total_flops() == 2 * 2 * (63 * 36 * (4 + 8) + 24)
    assert_same_results(torch.fx.symbolic_trace(fast)(images), expected)
    assert_same_results(torch.export.export(fast, (images,)).module()(images), expected)
    assert_same_results(torch.compile(fast, backend="eager", fullgraph=True)(images), expected)


def test_a_profile_shows_what_really_runs(model, images):
    fast = optimize_for_inference(model)
    fast(images)
    with torch.profiler.profile() as profile:
        fast(images)
    names = {event.name for event in profile.events()}
    assert "aten::empty" in names
    assert "aten::conv2d" not in names


def test_inner_modules_are_fast_too(model, images):
    fast = optimize_for_inference(model)
    assert_same_call(fast[1], model[1], images)
    assert fast[1].forward.programs
