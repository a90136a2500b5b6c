"""Networks of the layers that have kernels become one run, with torch's results."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from facedet_fast import optimize_for_inference, set_num_threads, swap_convolutions
from facedet_fast.graph.nodes import Conv, Input
from tests.inference.models import (
    Functional,
    assert_one_run,
    assert_same_call,
    assert_same_results,
    block,
    check,
    trained,
)

ACTIVATIONS = nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.Hardswish, nn.SiLU, nn.Hardsigmoid


def shuffle(x):
    batch, channels, rows, columns = x.size()
    x = x.view(batch, 2, channels // 2, rows, columns).transpose(1, 2).contiguous()
    return x.view(batch, -1, rows, columns)


def excite(x, first, second):
    batch, channels, _, _ = x.shape
    gate = second(first(F.adaptive_avg_pool2d(x, 1).view(batch, channels)).relu()).sigmoid()
    return x * gate.view(batch, channels, 1, 1).expand_as(x)


def split_and_join(x, branch):
    parts = list(x.chunk(2, 1))
    parts.append(branch(parts[-1]))
    return torch.cat(parts, 1)


def add_in_place(x, branch):
    out = branch(x)
    out += x
    return out.relu_()


def random_layer(rng, channels):
    def pick(*options):
        return options[rng.integers(len(options))]

    def activation():
        own = nn.GELU(), nn.Sigmoid(), nn.LeakyReLU(0.2), nn.Identity(), nn.Dropout()
        return pick(*own, *(kind(inplace=pick(False, True)) for kind in ACTIVATIONS))

    def conv(inputs, outputs, kernel, **options):
        layer = nn.Conv2d(inputs, outputs, kernel, bias=pick(False, True), **options)
        nn.init.kaiming_normal_(layer.weight)
        return nn.Sequential(layer, pick(nn.BatchNorm2d, nn.Identity)(outputs), activation())

    def inverted(outputs, stride):
        wide, kernel = channels * pick(1, 2, 3), pick(3, 3, 5, 7)
        depthwise = conv(wide, wide, kernel, stride=stride, padding=kernel // 2, groups=wide)
        return nn.Sequential(conv(channels, wide, 1), depthwise, conv(wide, outputs, 1))

    width, kernel = pick(1, 3, 8, 16, 20, 32, 40, 72), pick(1, 2, 3, 3, 5, (3, 1), (1, 4))
    groups = pick(*(count for count in range(1, channels + 1) if channels % count == 0))
    window = {"stride": pick(1, 2, (2, 1), 3), "padding": pick(0, 1, (0, 1))}
    pool = {"kernel_size": pick(2, 3, (2, 3)), "ceil_mode": pick(False, True), **window}
    counts_padding = not pool["ceil_mode"] and pick(False, True)
    return pick(
        lambda: conv(channels, width, kernel, dilation=pick(1, 1, 2), **window),
        lambda: conv(channels, width, 3, padding=1),
        lambda: conv(channels, width, kernel, padding="same"),
        lambda: conv(channels, groups * pick(1, 2, 4), kernel, groups=groups, **window),
        lambda: nn.Sequential(nn.ZeroPad2d((0, 1, 2, 3)), conv(channels, width, kernel, **window)),
        lambda: inverted(width, pick(1, 2)),
        lambda: Functional(lambda x, branch: x + branch(x), inverted(channels, 1)),
        lambda: Functional(add_in_place, conv(channels, channels, 3, padding=1)),
        lambda: Functional(lambda x, norm: norm(x).relu() + x, nn.BatchNorm2d(channels)),
        lambda: nn.Sequential(nn.BatchNorm2d(channels, affine=pick(False, True)), activation()),
        lambda: nn.MaxPool2d(**pool),
        lambda: nn.AvgPool2d(**pool, count_include_pad=counts_padding),
        lambda: nn.Upsample(scale_factor=pick(2, (1, 3))),
        lambda: Functional(excite, nn.Linear(channels, 5), nn.Linear(5, channels)),
        lambda: Functional(
            lambda x, gate: gate(x.mean((2, 3), keepdim=True)) * x, conv(channels, channels, 1)
        ),
        lambda: nn.Sequential(
            conv(channels, 2 * width, 1), Functional(split_and_join, conv(width, 6, 3, padding=1))
        ),
        lambda: nn.Sequential(
            conv(channels, 4 * width, 1), pick(Functional(shuffle), nn.ChannelShuffle(4))
        ),
        lambda: Functional(lambda x: torch.cat([x[:, -1:], (x - 0.5) / 3, x * x.sigmoid()], 1)),
    )()


def random_network(seed, shape, depth):
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    layers = [nn.Conv2d(shape[0], rng.choice([3, 16, 32][: depth - 1]), 3, padding=1)]
    sample = layers[0](torch.zeros(1, *shape))
    while len(layers) <= depth and min(sample.shape[2:]) > 8 and sample.numel() < 2**20:
        layers.append(random_layer(rng, sample.shape[1]).eval())
        sample = layers[-1](sample)
    if rng.integers(4) == 0:
        head = nn.Linear(sample.shape[1], 7), nn.BatchNorm1d(7), nn.ReLU(), nn.Linear(7, 3)
        layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), *head]
    return trained(nn.Sequential(*layers))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(("largest", "examples"), [(34, 40), (120, 4)])
@torch.no_grad()
def test_random_networks(run_kernel, largest, examples):
    if not run_kernel.compiled and largest > 100:
        pytest.skip("too slow in Triton's interpreter")
    sides = st.integers(largest * 2 // 3 - 13, largest if run_kernel.compiled else 11)

    @settings(max_examples=run_kernel.examples(examples, 5))
    @given(st.integers(0, 2**32), st.integers(1, 9), sides, sides, st.booleans(), st.integers(1, 3))
    def check_one(seed, batch, rows, columns, channels_last, threads):
        shape = 1 + seed % 4, rows, columns
        model = random_network(seed, shape, 4 if run_kernel.compiled else 2)
        batch = batch if run_kernel.compiled and largest < 100 else 1 + batch % 2
        images = torch.randn(batch, *shape)
        if channels_last:
            images = images.to(memory_format=torch.channels_last)
        expected = model(images)
        fast = optimize_for_inference(model, backend=run_kernel.backend).to(run_kernel.device)
        set_num_threads(threads)
        result = fast(images.to(run_kernel.device)).cpu()
        assert_one_run(fast.extra_repr())
        assert_same_results(result, expected)

    check_one()


@pytest.mark.parametrize(
    "name", ["resnet18", "mobilenet_v3_small", "shufflenet_v2_x0_5", "squeezenet1_1"]
)
def test_torchvisions_classifiers_are_one_run_at_any_size(name):
    model = trained(getattr(torchvision.models, name)(num_classes=5))
    fast = optimize_for_inference(model)
    for shape in (1, 3, 64, 64), (3, 3, 45, 77):
        assert_same_call(fast, model, torch.randn(shape))
    assert_one_run(fast.extra_repr())


def test_batch_norms_sums_and_activations_leave_only_convolutions():
    basic = torchvision.models.resnet.BasicBlock(4, 4)
    model = swap_convolutions(trained(nn.Sequential(block(), basic)))
    (run,) = optimize_for_inference(model).forward.likely_program().runs
    assert [type(node) for node in run.plan.graph.nodes] == [Input, Conv, Conv, Conv]
    assert_one_run(check(model))


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        (nn.Tanh(), "tanh, as it has no kernel"),
        (nn.GELU("tanh"), "gelu, as it is the tanh approximation"),
        (nn.Hardtanh(), "bounds are not 0 and 6"),
        (nn.BatchNorm2d(4, track_running_stats=False), "batch's own statistics"),
        (nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect"), "pad, as it does not pad"),
        (nn.ConstantPad2d(1, 0.5), "pad, as it does not pad"),
        (nn.ZeroPad2d((-1, 0, 0, 1)), "pad, as an option"),
        (nn.MaxPool2d(2, dilation=2), "dilated"),
        (nn.AvgPool2d(3, 2, 1, ceil_mode=True), "its divisor"),
        (nn.AvgPool2d(2, divisor_override=3), "its divisor"),
        (nn.AdaptiveAvgPool2d(2), "not one pixel"),
        (nn.Upsample(scale_factor=2, mode="bilinear"), "interpolate"),
        (nn.Upsample(scale_factor=1.5), "interpolate"),
        (nn.Linear(7, 7), "does not follow global pooling"),
        (Functional(lambda x: torch.cat([x, x], 2)), "not along the channels"),
        (Functional(lambda x: torch.add(x, x.relu(), alpha=2)), "an option that the kernel lacks"),
        (Functional(lambda x: x + x.mean((2, 3), keepdim=True)), "it broadcasts"),
        (Functional(lambda x: x * torch.arange(7.0)), "not one value for each channel"),
        (Functional(lambda x: 1 - x), "sub"),
        (Functional(lambda x: x * x), "neither factor"),
        (Functional(lambda x: x[:, [3, 1, 0, 2]]), "adjacent channels"),
    ],
)
def test_other_layers_stay_in_torch_between_two_runs(layer, reason):
    report = check(nn.Sequential(block(), layer, block()))
    assert report.startswith("fused into 2 native runs")
    assert reason in report
    assert "left in torch in 1: " in report


def test_weights_that_are_not_finite_stay_in_torch():
    model = trained(block())
    model[1].running_var[0], model[1].eps = 0, 1e-50
    images = torch.randn(1, 4, 5, 5)
    with torch.no_grad():
        expected = model(images)
    torch.testing.assert_close(optimize_for_inference(model)(images), expected, equal_nan=True)


@pytest.mark.parametrize("weights", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(
    "images",
    [
        torch.randn(2, 4, 6, 8),
        torch.randn(2, 6, 8, 4).permute(0, 3, 1, 2),
        torch.randn(6, 8, 4).permute(2, 0, 1)[None],
        torch.randn(2, 4, 8, 12).transpose(2, 3)[:, :, ::2],
        torch.randn(1, 4, 1, 8).expand(2, 4, 6, 8),
    ],
)
def test_outputs_have_torchs_memory_format(images, weights):
    def forward(x, first, second):
        y = first(x)
        joined = torch.cat([shuffle(y), y], 1)
        return y, F.max_pool2d(y, 2), x + y, y + x, joined, second(joined), y.chunk(2, 1)[1]

    model = trained(Functional(forward, block(), block(8))).to(memory_format=weights)
    fast = optimize_for_inference(model)
    with torch.no_grad():
        results, expected = fast(images), model(images)
    assert_one_run(fast.extra_repr())
    assert_same_results(results, expected)
    for result, wanted in zip(results, expected, strict=True):
        assert result.is_contiguous() or not wanted.is_contiguous()
        assert result.stride(1) == 1 or wanted.stride(1) != 1
