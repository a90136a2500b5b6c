"""Arrays that look ordinary and are not. Each gives torch's result, or a refusal that says why."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import nn
from torch.testing import assert_close

import facedet_fast as ff
from facedet_fast.ops import library

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*(prototype|beta|quantize_per_tensor|matrix subclass)"),
]


def boxes(count=6):
    corners = torch.rand(count, 2) * 8
    return torch.cat([corners, corners + 4 + torch.rand(count, 2)], dim=1)


# Each op as a function of its arrays, and those arrays.
CALLS = {
    "fast_nms": lambda: (lambda b, s, **k: ff.fast_nms(b, s, 0.3, **k), boxes(), torch.rand(6)),
    "batched_nms": lambda: (
        lambda b, s, c, **k: ff.batched_nms(b, s, c, 0.3, **k),
        *(boxes(), torch.rand(6), torch.arange(6.0) % 2),
    ),
    "soft_nms": lambda: (ff.soft_nms, boxes(), torch.rand(6)),
    "box_iou": lambda: (ff.box_iou, boxes(), boxes(3)),
    "box_iou, widened": lambda: (ff.distance_box_iou, boxes().half(), boxes(3).double()),
    "match_boxes": lambda: (ff.match_boxes, boxes(), boxes(3)),
    "box_convert": lambda: (lambda b, **k: ff.box_convert(b, "xyxy", "xywh", **k), boxes()),
    "conv2d": lambda: (
        ff.conv2d_unfold,
        *(torch.rand(2, 3, 5, 5), torch.rand(4, 3, 3, 3), torch.rand(4)),
    ),
    "im2col": lambda: (lambda x, **k: ff.im2col(x, 2, **k), torch.rand(2, 3, 4, 4)),
    "col2im": lambda: (lambda x, **k: ff.col2im(x, 3, 2, **k), torch.rand(8, 4)),
}


def with_each_replaced(name, change):
    """The op, and its arrays with one changed at a time. A plain call fills the caches first."""
    op, *arrays = CALLS[name]()
    op(*arrays)
    for position, array in enumerate(arrays):
        yield op, [*arrays[:position], change(array), *arrays[position + 1 :]], position


def zero_tensor(like):
    return torch._efficientzerotensor(like.shape, dtype=like.dtype)


def offset_zero_tensor(like):
    """Its pointer is not null, but no more valid."""
    return torch._efficientzerotensor((2, *like.shape), dtype=like.dtype)[1]


def escaped_from_grad(tensor):
    escaped = []

    def function(values):
        escaped.append(values.detach() * 1)
        return values.sum()

    torch.func.grad(function)(tensor)
    return escaped[0]


class Subclass(torch.Tensor):
    pass


READABLE = {
    "ZeroTensor": zero_tensor,
    "view of a ZeroTensor": offset_zero_tensor,
    "negative view": lambda tensor: torch._neg_view(-tensor),
    "escaped wrapper": escaped_from_grad,
    "subclass": lambda tensor: tensor.as_subclass(Subclass),
    "parameter": nn.Parameter,
}


@pytest.mark.parametrize("kind", READABLE)
@pytest.mark.parametrize("name", CALLS)
def test_tensors_give_the_result_of_their_values(name, kind):
    for op, arrays, _ in with_each_replaced(name, READABLE[kind]):
        plain = [torch.tensor(array.clone().tolist(), dtype=array.dtype) for array in arrays]
        assert_close(op(*arrays), op(*plain), rtol=0, atol=0)


@pytest.mark.parametrize("kind", ["view of a ZeroTensor", "negative view"])
@pytest.mark.parametrize("name", ["fast_nms", "box_iou", "conv2d", "im2col"])
def test_every_backend_reads_their_values(name, kind, run):
    op, first, *others = CALLS[name]()
    unusual = READABLE[kind](first)
    assert_close(run(op, unusual, *others), op(unusual.clone(), *others))


def with_storage_of(size):
    def change(tensor):
        tensor = tensor.clone()
        tensor.untyped_storage().resize_(size(tensor.nbytes))
        return tensor

    return change


def strided_past_the_end(tensor):
    """The storage is left as large as the view's own elements."""
    view = torch.stack([tensor, tensor], dim=-1)[..., 1]
    view.untyped_storage().resize_(view.nbytes)
    return view


REFUSED = {
    "sparse": (torch.Tensor.to_sparse, "sparse_coo.*to_dense"),
    "mkldnn": (lambda tensor: tensor.float().to_mkldnn(), "mkldnn.*to_dense"),
    "nested": (lambda tensor: torch.nested.nested_tensor([tensor]), "nested"),
    "jagged": (lambda tensor: torch.nested.nested_tensor([tensor], layout=torch.jagged), "nested"),
    "quantised": (lambda t: torch.quantize_per_tensor(t.float(), 1, 0, torch.quint8), "dequantize"),
    "conjugate": (lambda tensor: (tensor.float() * 1j).conj(), "real numbers"),
    "freed": (with_storage_of(lambda size: 0), "freed or shrunk to 0 bytes"),
    "shrunk": (with_storage_of(lambda size: size - 1), "freed or shrunk"),
    "shrunk under a view": (strided_past_the_end, "freed or shrunk"),
}


@pytest.mark.parametrize("kind", REFUSED)
@pytest.mark.parametrize("name", CALLS)
def test_tensors_without_dense_values_are_refused(name, kind):
    change, message = REFUSED[kind]
    for op, arrays, _ in with_each_replaced(name, change):
        with pytest.raises((TypeError, ValueError), match=message):
            op(*arrays)


def test_missing_memory_is_refused_on_every_route():
    image, weight = torch.rand(1, 2, 4, 4), torch.rand(2, 2, 1, 1, requires_grad=True)
    result = ff.conv2d_unfold(image, weight)
    image.untyped_storage().resize_(4)
    with pytest.raises(ValueError, match="freed or shrunk"):
        result.sum().backward()
    with pytest.raises(ValueError, match="freed or shrunk"), torch.autocast("cpu"):
        ff.conv2d_unfold(image, weight)
    with pytest.raises(ValueError, match="freed or shrunk"):
        library.OPS["im2col"].overload(image, [1, 1], [1, 1], [0, 0], [1, 1], None)


@pytest.mark.parametrize("change", [offset_zero_tensor, with_storage_of(lambda size: 0)])
def test_gpu_launchers_check_their_pointers(change):
    pytest.importorskip("triton")
    from facedet_fast.kernels import iou

    with pytest.raises(ValueError, match="without memory"):
        iou.box_iou(torch.empty(1, 6, 6), change(boxes()[None]), boxes()[None], "iou", False, 0.0)


@pytest.mark.parametrize("name", ["box_iou", "match_boxes", "conv2d", "im2col", "col2im"])
def test_meta_tensors_give_shapes(name):
    op, *arrays = CALLS[name]()
    results, expected = op(*(array.to("meta") for array in arrays)), op(*arrays)
    assert [part.shape for part in results] == [part.shape for part in expected]


TWINS = {
    "conv2d": (ff.conv2d_unfold, F.conv2d),
    "im2col": (CALLS["im2col"]()[0], lambda x: F.unfold(x, 2)),
    "col2im": (CALLS["col2im"]()[0], lambda x: F.fold(x, 3, 2)),
    "box_iou": (ff.box_iou, torchvision.ops.box_iou),
}


@pytest.mark.parametrize("name", TWINS)
def test_a_zero_tensor_as_the_gradient(name):
    arrays = [array.requires_grad_() for array in CALLS[name]()[1:]]
    ours, torchs = (torch.autograd.grad(op(*arrays).sgn().sum(), arrays) for op in TWINS[name])
    assert_close(ours, torchs)


def test_a_gradient_penalty_through_l1_loss():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Tanh(), nn.Conv2d(4, 3, 3, padding=2))
    images = torch.randn(2, 3, 6, 6, requires_grad=True)

    def gradients():
        loss = F.l1_loss(model(images), torch.zeros_like(images))
        (slope,) = torch.autograd.grad(loss, images, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), [model[0].weight, model[2].weight])

    expected = gradients()
    ff.swap_convolutions(model)
    assert_close(gradients(), expected)


@pytest.mark.parametrize("name", CALLS)
def test_masked_arrays_are_refused(name):
    op, *tensors = CALLS[name]()
    arrays = [tensor.numpy() for tensor in tensors]
    op(*arrays)
    for position, array in enumerate(arrays):
        with pytest.raises(TypeError, match="masked array"):
            op(*arrays[:position], np.ma.masked_greater(array, 0.5), *arrays[position + 1 :])


@pytest.mark.parametrize("name", CALLS)
def test_numpy_matrices_are_read_as_arrays(name):
    op, *tensors = CALLS[name]()
    arrays = [tensor.numpy() for tensor in tensors]
    assert_close(op(*(np.asmatrix(a) if a.ndim == 2 else a for a in arrays)), op(*arrays))


@pytest.mark.parametrize("make", [torch.tensor, np.array])
def test_arrays_made_from_empty_lists(make):
    nothing, some = make([]), make([[0.0, 0, 1, 1]])
    kept = ff.batched_nms(nothing, nothing, nothing, 0.5)
    assert (kept.shape, str(kept.dtype)[-5:]) == ((0,), "int64")
    assert ff.fast_nms(nothing, nothing, 0.5).shape == (0,)
    assert ff.box_iou(some, nothing).shape == (1, 0)
    assert ff.match_boxes(some, nothing)[1].tolist() == [-1]


def test_out_that_overlaps_an_input_through_another_storage(run):
    if run.device != "cpu":
        pytest.skip("from_numpy makes CPU tensors")
    memory = np.zeros(4 + 40 * 40, np.float32)
    given, out = torch.from_numpy(memory[:160]).view(40, 4), torch.from_numpy(memory[4:])
    expected = ff.box_iou(given.copy_(boxes(40)), given)
    assert_close(run(ff.box_iou, given, given, out=out.view(40, 40)), expected)


def test_out_that_is_a_negative_view_or_a_matrix():
    given = boxes()
    expected, out = ff.box_iou(given, given), torch._neg_view(torch.empty(6, 6))
    assert torch.equal(ff.box_iou(given, given, out=out), expected)
    matrix = np.asmatrix(np.empty((6, 6), np.float32))
    assert np.array_equal(ff.box_iou(given.numpy(), given.numpy(), out=matrix), expected)


def test_out_without_memory_is_refused():
    given = boxes()
    with pytest.raises(RuntimeError, match="ZeroTensors are immutable"):
        ff.box_iou(given, given, out=zero_tensor(torch.empty(6, 6)))
    with pytest.raises(ValueError, match=r"out has shape .* freed"):
        ff.box_iou(given, given, out=with_storage_of(lambda size: 0)(torch.empty(6, 6)))


@pytest.mark.parametrize("option", ["stride", "padding", "dilation", "groups"])
@pytest.mark.parametrize("one", [1.0, np.float32(1), (1, 1.0), [1.0, 1]])
def test_a_float_size_is_refused_whatever_ran_before(option, one):
    image, weight = torch.rand(1, 1, 3, 3), torch.rand(1, 1, 1, 1)
    ff.conv2d_unfold(image, weight, **{option: 1})
    if option != "groups":
        ff.conv2d_unfold(image, weight, **{option: (1, 1)})
    with pytest.raises(TypeError, match=f"{option} must be an integer"):
        ff.conv2d_unfold(image, weight, **{option: one})


@pytest.mark.parametrize("name", CALLS)
def test_a_dimension_of_one_may_have_any_stride(name, run_cpu):
    op, *arrays = CALLS[name]()
    if name == "conv2d":
        arrays = [torch.rand(1, 1, 1, 5), torch.rand(1, 1, 1, 3), torch.rand(1)]
    elif name != "col2im":
        arrays = [array[:1] for array in arrays]

    def stretched(array):
        pairs = zip(array.shape, array.stride(), strict=True)
        return array.as_strided(array.shape, [2**60 + 1 if n == 1 else s for n, s in pairs])

    assert_close(run_cpu(op, *map(stretched, arrays)), run_cpu(op, *arrays), rtol=0, atol=0)
