"""Calls that go straight to C++ give what checked calls give, and leave every fault to them."""

from functools import partial
from math import nan

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import facedet_fast as ff
from facedet_fast.ops import columns, conv, iou
from tests.ops.exact_conv import whole_numbers

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
UPRIGHT, ROTATED = ["xyxy", "xywh", "cxcywh"], ["xywhr", "cxcywhr", "xyxyxyxy"]
ODD_OPTIONS = [0, -1, 2**15, 2**70, True, 1.0, None, "full", "same", (), (1,), (1, 1, 1), [1, -1]]


def outcome(op, *arguments):
    try:
        result = op(*arguments)
    except (TypeError, ValueError) as error:
        return type(error), str(error)
    values = torch.as_tensor(result)
    strides = [step for step, size in zip(values.stride(), values.shape, strict=True) if size > 1]
    return type(result), values.dtype, values.shape, strides, values.tolist()


def checked_outcome(op, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        for module in columns, conv:
            patch.setattr(module, "try_images", lambda *_: None)
        return outcome(op, *arguments)


def random_calls(seed, dtype):
    """Each op with its tensors and options. Some kernels are too large for their image."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)

    def option(low, high):
        values = rng.integers(low, high + 1, 2).tolist()
        return [values[0], values, tuple(values)][rng.integers(3)]

    batch, groups, inputs, outputs = rng.integers(1, 4, 4).tolist()
    sides, kernel = rng.integers(1, 20, 2).tolist(), rng.integers(1, 4, 2).tolist()
    stride, padding, dilation = option(1, 3), option(0, 2), option(1, 2)
    image = whole_numbers((batch, groups * inputs, *sides), rng, dtype)
    image = image[0] if rng.random() < 0.3 else image
    weight = whole_numbers((groups * outputs, inputs, *kernel), rng, dtype)
    bias = torch.arange(len(weight)).to(dtype) if rng.random() < 0.5 else None
    named = ["same", "valid", padding, padding][rng.integers(4)]
    layer = partial(ff.conv2d_unfold, activation=[None, "relu"][rng.integers(2)])
    yield layer, [image, weight, bias], [stride, named, dilation, groups]
    window = [kernel, dilation, padding, stride]
    yield ff.im2col, [image], window
    if isinstance(outcome(ff.im2col, image, *window)[1], torch.dtype):
        yield ff.col2im, [ff.im2col(image, *window)], [sides, *window]


@settings(max_examples=120)
@given(st.integers(0, 2**32), st.sampled_from(FLOATS), st.booleans())
def test_plain_calls_match_checked_ones(seed, dtype, as_numpy):
    for op, arrays, options in random_calls(seed, dtype):
        if as_numpy and dtype != torch.bfloat16:
            arrays = [None if array is None else array.numpy() for array in arrays]
        assert outcome(op, *arrays, *options) == checked_outcome(op, *arrays, *options)


@pytest.mark.parametrize("odd", ODD_OPTIONS, ids=repr)
def test_odd_options_give_what_a_checked_call_gives(odd):
    image, weight = torch.ones(1, 2, 3, 3), torch.ones(2, 2, 2, 2)
    for op, arrays, options in (
        (ff.conv2d_unfold, [image, weight, None], [1, 0, 1, 1]),
        (ff.im2col, [image], [2, 1, 0, 1]),
        (ff.col2im, [torch.ones(1, 8, 4)], [3, 2, 1, 0, 1]),
    ):
        for position in range(len(options)):
            is_padding = options[position] == 0
            if odd == 2**15 and is_padding and op is not ff.col2im:
                continue  # a valid call, with a result of gigabytes
            arguments = *arrays, *options[:position], odd, *options[position + 1 :]
            assert outcome(op, *arguments) == checked_outcome(op, *arguments)


def test_arrays_of_two_kinds_are_refused():
    image, weight = np.ones((1, 1, 3, 3), np.float32), torch.ones(1, 1, 1, 1)
    with pytest.raises(ValueError, match="weight is a tensor on cpu, but input is a NumPy"):
        ff.conv2d_unfold(image, weight)
    with pytest.raises(ValueError, match="weight is a NumPy array, but input is a tensor"):
        ff.conv2d_unfold(torch.from_numpy(image), weight.numpy())
    with pytest.raises(TypeError, match="weight must be a tensor or a NumPy array"):
        ff.conv2d_unfold(image, torch.to_dlpack(weight))


@pytest.mark.parametrize("dtype", FLOATS)
@torch.no_grad()
def test_usual_calls_need_no_plan(dtype, monkeypatch):
    for module in columns, conv:
        monkeypatch.delattr(module, "call_planned")
    image, layer = torch.ones(2, 3, 4, 5, dtype=dtype), torch.nn.Conv2d(3, 4, 3, padding="same")
    expected = layer.to(dtype)(image)
    assert_close(ff.swap_convolutions(layer)(image), expected, atol=0.02, rtol=0.02)
    for array in [image] if dtype == torch.bfloat16 else [image, image.numpy()]:
        assert (ff.col2im(ff.im2col(array, 1), (4, 5), 1) == array).all()


def test_a_dispatch_mode_sees_plain_calls():
    seen = []

    class Recording(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.append(op.name())
            return op(*args, **kwargs or {})

    image = torch.ones(1, 1, 3, 3)
    with Recording():
        ff.conv2d_unfold(image, image), ff.col2im(ff.im2col(image, 2), 3, 2)
    assert seen == ["facedet_fast::conv2d", "facedet_fast::im2col", "facedet_fast::col2im"]


def test_a_default_device_does_not_move_the_result():
    image = torch.ones(1, 1, 3, 3)
    with torch.device("meta"):
        assert ff.conv2d_unfold(image, image).item() == 9


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("width", "stride"), [(6, 1), (53, 1), (32, 2), (67, 2), (70, 3)])
def test_half_precision_columns_are_copied_exactly_and_rounded_once(run_cpu, dtype, width, stride):
    ff.set_num_threads(3)
    window = 3, 1, 1, stride
    bits = torch.randint(-(2**15), 2**15, (2, 7, 41, width), dtype=torch.int16)
    expected = F.unfold(bits.float(), *window).short()
    assert torch.equal(ff.im2col(bits.view(dtype), *window).view(torch.int16), expected)
    values = torch.randint(-999, 999, expected.shape).to(dtype)
    sums = F.fold(values.float(), (41, width), *window)
    assert torch.equal(ff.col2im(values, (41, width), *window), sums.to(dtype))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("formats", [UPRIGHT, ROTATED], ids=["upright", "rotated"])
def test_plain_conversions_match_differentiable_ones(formats, dtype):
    fields = torch.rand(2, 30, 5, dtype=torch.float64) * torch.tensor([9, 9, 5, 5, 720]) + 1
    fields[0, :4, 4], fields[0, 4, 2:4] = torch.tensor([0, 90, 180, -90]), 0
    fields[0, 5, 0] = nan
    first = fields[..., :4] if formats is UPRIGHT else fields
    for source in formats:
        boxes = ff.box_convert(first, formats[1], source).to(dtype)
        if source == "xyxyxyxy":
            boxes[1] = boxes[1].view(-1, 4, 2).flip(1).view(-1, 8)  # the other way round
        for target in formats:
            for some in boxes, boxes[0], boxes[:, ::3]:
                expected = ff.box_convert(some.clone().requires_grad_(), source, target).detach()
                assert_close(ff.box_convert(some, source, target), expected, equal_nan=True)


@pytest.mark.parametrize("target", ROTATED[:2])
def test_conversions_in_chunks_and_on_threads_match_those_of_few_boxes(target):
    corners = torch.rand(5003, 8) * 99
    expected = torch.cat([ff.box_convert(few, "xyxyxyxy", target) for few in corners.split(50)])
    assert_close(ff.box_convert(corners, "xyxyxyxy", target), expected)


def test_half_precision_centres_do_not_overflow():
    box = torch.tensor([[40_000, 0, 60_000, 8]], dtype=torch.float16)
    for boxes in box, box[0]:
        assert ff.box_convert(boxes, "xyxy", "cxcywh").flatten()[0] == 49_984


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int32, torch.int64])
def test_plain_rotated_iou_matches_the_checked_one(dtype, monkeypatch):
    first = (torch.rand(9, 7) * 30 + 1).to(dtype)[:, 1:6]
    others = [(torch.rand(5, 4) * 30 + 1).to(other).T for other in (dtype, torch.float64)]
    expected = [ff.box_iou(first[None], second[None], "cxcywhr")[0] for second in others]
    monkeypatch.delattr(iou, "_similarity")
    assert_close(
        [ff.box_iou(first, boxes, "cxcywhr") for boxes in others], expected, atol=0, rtol=0
    )
