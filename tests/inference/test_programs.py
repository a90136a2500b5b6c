"""Whatever Python a model holds, its optimised copy does the same."""

import random
import types
from collections import OrderedDict, namedtuple

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations, prune
from torchvision.models import detection, mobilenet_v3_small

from facedet_fast import optimize_for_inference
from tests.inference.models import (
    Functional,
    assert_one_run,
    assert_same_call,
    assert_same_results,
    block,
    check,
    trained,
)

GAIN = 2.0
SEEN = []
Pair = namedtuple("Pair", "first second")


def between_blocks(function, *layers):
    return nn.Sequential(block(), Functional(function, *layers), block())


@pytest.mark.parametrize("path", ["", "1", "1.0", "1.1", "1.2"])
def test_hooks_run_once_on_the_tensors_that_they_had(path):
    model, seen = trained(nn.Sequential(block(), block(), block())), []

    def double(module, inputs, output):
        seen.append(output.clone())
        return output * 2

    model.get_submodule(path).register_forward_hook(double)
    model.get_submodule(path).register_forward_pre_hook(lambda _, inputs: inputs[0] - 1)
    fast = optimize_for_inference(model)
    assert_same_call(fast, model, torch.randn(1, 4, 6, 6))
    ours, theirs = seen
    assert_same_results(ours, theirs)
    assert "3 conv2d" in repr(fast)
    assert not path or f"in {path}: the Python code, as it has a forward hook" in repr(fast)


def test_hooks_that_come_and_go_later():
    fast, images, seen = optimize_for_inference(trained(block())), torch.randn(1, 4, 6, 6), []
    plain = fast(images)
    with fast[2].register_forward_hook(lambda _, inputs, output: -output):
        assert_same_results(fast(images), -plain)
    with nn.modules.module.register_module_forward_hook(lambda module, *_: seen.append(module)):
        fast(images)
    assert seen == [*fast, fast]
    assert torch.equal(fast(images), plain)
    assert_one_run(fast.extra_repr())


class ClampedConv(nn.Conv2d):
    def _conv_forward(self, input, weight, bias):
        return super()._conv_forward(input, weight.clamp(min=0), bias)


class ScaledCall(nn.Sequential):
    def __call__(self, x):
        return super().__call__(x * 3)


def test_subclasses_and_patches_are_followed(monkeypatch):
    model = nn.Sequential(ClampedConv(4, 4, 1), ScaledCall(block()), block(), block())
    model[2][1].forward = types.MethodType(
        lambda self, x: x * self.weight[:, None, None], model[2][1]
    )
    original = model[3].forward
    model[3].forward = lambda x: original(x) - 1
    monkeypatch.setattr(nn.ReLU, "forward", lambda self, x: F.leaky_relu(x, 0.3))
    assert_one_run(check(model))


@pytest.mark.parametrize(
    "change",
    [lambda conv: prune.l1_unstructured(conv, "weight", 0.5), parametrizations.weight_norm],
)
def test_computed_weights_are_fused(change):
    model = block()
    change(model[0])
    assert_one_run(check(model))


def add_through_an_alias(x, conv):
    y = alias = conv(x)
    y += x
    return y * 2 + alias


def drop_the_result(x, conv):
    y = conv(x)
    before = y * 1
    F.relu(F.dropout(y, training=False), inplace=True)
    return y + before


def write_under_a_view(x, conv):
    y = conv(x)
    first, second = y.chunk(2, 1)
    y.relu_()
    return torch.cat([second, first], 1)


def write_through_a_view(x, conv):
    y = conv(x)
    y[:, :2].relu_()
    y.contiguous().mul_(2)
    return y


def write_after_reading(x, conv):
    y = conv(x)
    z = conv(y.tanh()) + y
    y.clamp_(max=0.1)
    return conv(y) + z


def write_the_input(x, conv):
    y = conv(x)
    x -= 1
    return y + x


def assign_items(x, conv):
    y = conv(x)
    y[:, 0] = 7
    return torch.add(y, 1, out=torch.empty_like(y))


def accumulate_in_a_constant(x, conv):
    total = torch.zeros(2, 4, 9, 7)
    total += conv(x)
    return total


def add_to_a_size(x, conv):
    rows = original = x.shape[2]
    rows += 1
    return conv(x) * rows / original


@pytest.mark.parametrize(
    "function",
    [
        add_through_an_alias,
        drop_the_result,
        write_under_a_view,
        write_through_a_view,
        write_after_reading,
        write_the_input,
        assign_items,
        accumulate_in_a_constant,
        add_to_a_size,
    ],
)
def test_in_place_operations(function):
    assert "conv2d" in check(Functional(function, nn.Conv2d(4, 4, 1)))
    assert "2 batch_norm" in check(between_blocks(function, nn.Conv2d(4, 4, 1)))


def test_outputs_keep_their_structure_and_share_memory_as_they_did():
    def forward(x, conv):
        y = conv(x)
        outputs = OrderedDict()
        outputs["parts"] = Pair(*y.chunk(2, 1))
        outputs["rest"] = [y, y, x, None, y.shape[2]]
        return outputs

    model, images = trained(Functional(forward, block())), torch.randn(1, 4, 5, 5)
    assert_one_run(check(model))
    fast = optimize_for_inference(model)
    first, second = fast(images), fast(images)
    y, same, x, *_ = first["rest"]
    assert y is same
    assert x is images
    y.fill_(-1)
    assert (first["parts"].second == -1).all()
    assert (second["rest"][0] >= 0).all()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x if x.mean() > 1 else -x,
        lambda x: x * float(x.max()),
        lambda x: x * x.max().item(),
        lambda x: x if x.shape[2] > 6 else -x,
        lambda x: x * len(x),
        lambda x: x if len(x.shape) == 4 else -x,
        lambda x: x if len(x[0].size()) == 4 else -x,
        lambda x: sum(x)[None],
        lambda x: x if isinstance(x, torch.Tensor) else -x,
        lambda x: x if torch.is_tensor(x.max(1)) else -x,
        lambda x: x if type(x) is torch.Tensor else -x,
        lambda x: -x if hasattr(x, "tensors") else x,
        lambda x: x if x.dtype is torch.float32 else -x,
        lambda x: x if x.double().dtype == torch.float32 else -x,
        lambda x: x if x.sum(1).dim() == 4 else -x,
        lambda x: x if x.grad_fn is None else -x,
        lambda x: x if x.is_contiguous() else -x,
        lambda x: -x if torch.is_inference_mode_enabled() else x,
        lambda x: torch.from_numpy(x.numpy() + 1),
        lambda x: torch.cat(list(x[:, :, :4].chunk(3, 2))[::-1], 2),
    ],
)
def test_branches(function):
    model = trained(between_blocks(function))
    fast = optimize_for_inference(model)
    for images in torch.randn(1, 4, 5, 5), torch.rand(3, 4, 8, 8) * 255:
        assert_same_call(fast, model, images)
        with torch.inference_mode():
            assert_same_call(fast, model, images.to(memory_format=torch.channels_last))
    assert "2 conv2d" in repr(fast)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + torch.rand(()),
        lambda x: x + torch.randn_like(x),
        lambda x: F.dropout(x),
        lambda x: x * random.random(),
        lambda x: x * np.random.rand(),  # noqa: NPY002
    ],
)
@torch.no_grad()
def test_random_numbers_are_drawn_on_each_call(function):
    def two_calls(module):
        torch.manual_seed(1), random.seed(1), np.random.seed(1)  # noqa: NPY002
        return module(images), module(images)

    model, images = trained(between_blocks(function)), torch.randn(1, 4, 5, 5)
    assert_same_results(two_calls(optimize_for_inference(model)), two_calls(model))


def count(self, x):
    self.calls += 1
    return x * self.calls


def count_in_a_buffer(self, x):
    return x * self.total.add_(1)


def append(self, x):
    log = self.log
    log.append(x)
    return x * len(log)


def remember(self, x):
    cache = self.cache
    cache[len(cache)] = x
    return x * len(cache)


class Stateful(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step, self.block, self.calls, self.log, self.cache = step, block(), 0, [], {}
        self.total = nn.Buffer(torch.zeros(()))

    def forward(self, x):
        return self.step(self, self.block(x))


@pytest.mark.parametrize("step", [count, count_in_a_buffer, append, remember])
def test_state_changes_as_it_did(step):
    model = trained(Stateful(step))
    fast = optimize_for_inference(model)
    for _ in range(3):
        assert_same_call(fast, model, torch.randn(1, 4, 5, 5))
    states = ([one.calls, one.total, one.log, one.cache] for one in (fast, model))
    assert_same_results(*states)
    assert "1 conv2d, 1 batch_norm, 1 relu" in repr(fast)


def test_effects_outside_the_model_happen_once_a_call(capsys):
    SEEN.clear()
    check(between_blocks(lambda x: SEEN.append(x) or x))
    check(between_blocks(lambda x: print("called") or x))
    assert [type(value) for value in SEEN] == [torch.Tensor] * 4
    assert capsys.readouterr().out == "called\n" * 4


def test_a_global_variable_may_change(monkeypatch):
    model = trained(between_blocks(lambda x: x * GAIN))
    fast = optimize_for_inference(model)
    for gain in 2.0, -3.0:
        monkeypatch.setitem(globals(), "GAIN", gain)
        assert_same_call(fast, model, torch.randn(1, 4, 5, 5))
        assert_one_run(fast.extra_repr())


def test_a_module_that_changes_at_every_call_is_not_traced_for_ever():
    model = trained(nn.Sequential(block(), nn.LeakyReLU()))
    fast = optimize_for_inference(model)
    for step in range(12):
        fast[1].negative_slope = model[1].negative_slope = step / 10
        assert_same_call(fast, model, torch.randn(1, 4, 5, 5))
    assert "it changes at every call" in repr(fast)
    assert "1 conv2d, 1 batch_norm, 1 relu" in repr(fast)


class Options(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = block()

    def forward(self, x, skip=None, *, gain=1, pooled=False):
        y = self.block(x[0] if isinstance(x, list) else x) * gain
        y = y if skip is None else y + skip
        return y.mean((2, 3)) if pooled else y


def test_each_form_of_call():
    model, images = trained(Options()), torch.randn(2, 4, 5, 5)
    fast = optimize_for_inference(model)
    for args, kwargs in [
        ((images,), {}),
        ((images, images), {"pooled": True}),
        ((), {"skip": images[:1], "x": images}),
        ((), {"x": images[:1], "skip": images}),
        (([images],), {"gain": torch.tensor(2.0)}),
        *(((images,), {"gain": gain}) for gain in range(20)),
    ]:
        assert_same_call(fast, model, *args, **kwargs)


def test_sizes_that_do_not_match_broadcast_or_raise_as_in_torch():
    model = trained(Functional(lambda x, conv: x + conv(x), nn.Conv2d(4, 4, 3)))
    fast = optimize_for_inference(model)
    assert_same_call(fast, model, torch.randn(1, 4, 3, 3))
    assert "on some inputs, as 'add' joins tensors of different sizes" in repr(fast)
    for shape, message in [
        ((1, 4, 6, 6), "must match the size"),
        ((1, 4, 2, 2), "Kernel size can't be greater"),
        ((1, 3, 6, 6), "to have 4 channels"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            fast(torch.randn(shape))


def check_the_size(x, layers):
    if x.shape[2] < 6:
        raise ValueError("too small")
    return layers(x)


def test_checks_of_a_size_are_kept_and_do_not_end_a_run():
    model = Functional(check_the_size, nn.SyncBatchNorm.convert_sync_batchnorm(block()))
    assert_one_run(check(model))
    with pytest.raises(ValueError, match="too small"):
        optimize_for_inference(model)(torch.randn(1, 4, 5, 5))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_scripted_layer_is_left_alone():
    assert "in 1: the Python code, as it is TorchScript" in check(
        nn.Sequential(block(), torch.jit._script.script(block()))
    )


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.middle, self.up = block(4, 8), block(8, 8), block(12, 2)
        self.enlarge = nn.ConvTranspose2d(8, 4, 2, stride=2)

    def forward(self, x):
        skip = self.down(x)
        x = self.enlarge(self.middle(F.max_pool2d(skip, 2)))
        rows, columns = skip.size(2) - x.size(2), skip.size()[3] - x.size()[3]
        x = F.pad(x, [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2])
        return self.up(torch.cat([skip, x], dim=1))


def test_a_u_net():
    assert check(UNet()).startswith("fused into 2 native runs: 3 conv2d, 3 batch_norm, 3 relu")


@torch.no_grad()
def test_faster_r_cnn():
    backbone = mobilenet_v3_small().features[:3]
    backbone.out_channels = 24
    anchors = detection.rpn.AnchorGenerator(((16,),), ((1.0,),))
    options = {"rpn_anchor_generator": anchors, "rpn_post_nms_top_n_test": 4, "min_size": 48}
    model = trained(detection.FasterRCNN(backbone, 2, **options))
    fast = optimize_for_inference(model)
    assert isinstance(fast, detection.FasterRCNN)
    assert fast.backbone.out_channels == 24
    (found,) = assert_same_call(fast, model, [torch.rand(3, 40, 56)])
    assert len(found["boxes"]) > 0
    assert repr(fast).count("left in torch") == 2
