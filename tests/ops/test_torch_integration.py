import copy

import pytest
import torch
import torchvision
from torch import nn
from torchvision.models import detection

import facedet_fast
from facedet_fast import Conv2dUnfold, conv2d_unfold, swap_convolutions
from facedet_fast.ops.library import OPS
from facedet_fast.profiling.workloads import make_boxes
from tests.ops.nms_oracle import per_class_nms


def scene(count):
    return tuple(map(torch.from_numpy, make_boxes("clustered", count)))


def op_arguments():
    boxes, scores = scene(60)
    classes, batch = torch.arange(60) % 3, boxes.view(2, 30, 4).clone().requires_grad_()
    turned = (torch.rand(2, 6, 5, dtype=torch.float64) * 50).requires_grad_()
    image, weight, bias, grad, columns = (
        torch.randn(shape, requires_grad=True)
        for shape in [(2, 4, 7, 8), (6, 2, 3, 3), (6,), (2, 6, 4, 8), (2, 8, 4)]
    )
    layer, window = ([2, 1], [1, 1, 1, 1], [1, 1], 2), ([2, 2], [1, 1], [0, 0], [1, 1], None)
    interleaved = image.detach().to(memory_format=torch.channels_last).requires_grad_()
    return {
        "nms": (boxes, scores, classes, 0.5, 0.1, None, None),
        "padded_nms": (boxes[None], scores[None], None, 0.5, None, 9, None),
        "soft_nms": (boxes, scores, "gaussian", 0.5, 0.3, 0.01, None),
        "box_iou": (batch, batch.detach() + 3, "complete", False, 1e-7, None),
        "rotated_box_iou": (turned, turned.detach() + 3, "ios", False, "float32", None),
        "merge_boxes": (boxes, scores, classes, 0.5, "ios", "weighted", None),
        "best_match": (boxes, boxes[:7], None),
        "conv2d": (interleaved, weight, bias, *layer, "silu", "auto", None),
        "conv2d_input_grad": (grad, image.detach(), weight, *layer, "auto", None),
        "conv2d_weight_grad": (grad, image, weight.detach(), *layer, "auto", None),
        "im2col": (image, *window),
        "col2im": (columns, [3, 3], *window),
    }


@pytest.mark.parametrize("name", OPS)
def test_opcheck(name):
    assert set(torch.library.opcheck(OPS[name].overload, op_arguments()[name]).values()) == {
        "SUCCESS"
    }


class BoxOps(nn.Module):
    def forward(self, boxes, scores):
        kept = facedet_fast.fast_nms(boxes, scores, 0.5)
        turned = torch.cat([boxes, scores[:, None] * 90], dim=1)
        return (
            kept,
            facedet_fast.batched_nms(boxes, scores, (scores * 3).long(), 0.5, score_threshold=0.1),
            *facedet_fast.padded_nms(boxes[None], scores[None], 0.5, max_output=7),
            *facedet_fast.soft_nms(boxes, scores),
            facedet_fast.box_iou(boxes, boxes[kept]),
            facedet_fast.complete_box_iou(boxes, boxes + 1, aligned=True),
            *facedet_fast.match_boxes(boxes, boxes + 5),
            facedet_fast.box_convert(boxes, "xyxy", "cxcywh"),
            *facedet_fast.merge_boxes(boxes, scores, 0.5, metric="ios", method="weighted"),
            facedet_fast.fast_nms(turned, scores, 0.3, metric="ios", fmt="xywhr"),
            facedet_fast.box_iou(turned, turned + 1, "cxcywhr"),
        )


def test_box_ops_compile_whole():
    compiled = torch.compile(BoxOps(), fullgraph=True, dynamic=True, backend="aot_eager")
    for count in 50, 90:
        torch.testing.assert_close(compiled(*scene(count)), BoxOps()(*scene(count)))


def test_box_ops_export_with_a_dynamic_count():
    count = torch.export.Dim("count")
    program = torch.export.export(BoxOps(), scene(50), dynamic_shapes=({0: count}, {0: count}))
    assert "facedet_fast.nms" in str(program.graph)
    torch.testing.assert_close(program.module()(*scene(90)), BoxOps()(*scene(90)))


def test_box_ops_keep_full_precision_under_autocast():
    expected = BoxOps()(*scene(50))
    with torch.autocast("cpu"):
        torch.testing.assert_close(BoxOps()(*scene(50)), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    "name",
    [
        "fasterrcnn_mobilenet_v3_large_320_fpn",
        "retinanet_resnet50_fpn",
        "ssdlite320_mobilenet_v3_large",
    ],
)
def test_torchvisions_detectors_give_the_same_detections(name, monkeypatch):
    sizes = {} if "ssd" in name else {"min_size": 128, "max_size": 160}
    model = getattr(detection, name)(
        weights_backbone=None, num_classes=5, score_thresh=0.0, **sizes
    ).eval()
    images = [torch.rand(3, 128, 160)]
    with torch.no_grad():
        # Its other route offsets coordinates by class, which rounds them.
        monkeypatch.setattr(torchvision.ops.boxes, "batched_nms", per_class_nms)
        expected = model(images)
        monkeypatch.setattr(torchvision.ops.boxes, "batched_nms", facedet_fast.batched_nms)
        found = model(images)
    assert len(found[0]["boxes"]) > 10
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def small_network():
    return nn.Sequential(
        nn.Conv2d(3, 16, 3, 2, 1, padding_mode="reflect"),
        nn.Tanh(),
        nn.Conv2d(16, 16, 3, padding="same", groups=16, bias=False),
        nn.Conv2d(16, 2, 1),
    )


def test_a_swapped_network_trains_to_the_same_loss():
    images = torch.randn(8, 3, 12, 12)
    targets, original = images[:, :2, ::2, ::2], small_network()
    losses = []
    for model in swap_convolutions(copy.deepcopy(original)), original:
        optimiser = torch.optim.Adam(model.parameters(), 0.02)
        for _ in range(40):
            optimiser.zero_grad()
            loss = (model(images) - targets).square().mean()
            loss.backward()
            optimiser.step()
        losses.append(loss.item())
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)
    assert losses[0] < 0.1


def test_first_and_second_gradients():
    shapes = (1, 4, 5, 4), (2, 2, 3, 2), (2,)
    tensors = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]

    def layer(*tensors):
        return conv2d_unfold(*tensors, (2, 1), 1, (1, 2), 2, activation="silu")

    assert torch.autograd.gradcheck(layer, tensors)
    assert torch.autograd.gradgradcheck(layer, tensors)


@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v2"])
def test_swapped_classifiers_give_the_same_logits(name):
    model, images = getattr(torchvision.models, name)(), torch.randn(2, 3, 96, 96)
    for module in model.modules():
        module.momentum = 1.0  # one batch sets BatchNorm's statistics, so logits do not vanish
    with torch.no_grad():
        model(images)
        expected, state = model.eval()(images), model.state_dict()
        logits = swap_convolutions(model)(images)
    assert {type(m) for m in model.modules() if isinstance(m, nn.Conv2d)} == {Conv2dUnfold}
    assert model.state_dict().keys() == state.keys()
    torch.testing.assert_close(logits, expected, rtol=1e-4, atol=1e-4)


def test_convolution_compiles_exports_and_autocasts():
    model, images = swap_convolutions(small_network()), torch.randn(2, 3, 12, 12)
    expected, compiled = model(images), torch.compile(model, fullgraph=True)(images)
    torch.testing.assert_close(compiled, expected)
    parameters = list(model.parameters())
    torch.testing.assert_close(
        torch.autograd.grad(compiled.sum(), parameters),
        torch.autograd.grad(expected.sum(), parameters),
    )
    any_size = torch.export.Dim.DYNAMIC
    program = torch.export.export(model, (images,), dynamic_shapes=({0: any_size, 2: any_size},))
    larger = torch.randn(3, 3, 20, 12)
    torch.testing.assert_close(program.module()(larger), model(larger))
    with torch.autocast("cpu"):
        halved = model(images)
    assert halved.dtype == torch.bfloat16
    torch.testing.assert_close(halved.float(), expected, rtol=0, atol=0.02)


def test_function_transforms_are_right_or_refused():
    images, weight = torch.randn(2, 3, 8, 8), torch.randn(4, 3, 3, 3)

    def gradient_of_each_image(conv):
        gradient = torch.func.grad(lambda weight, image: conv(image, weight).square().mean())
        return torch.vmap(gradient, (None, 0))(weight, images)

    torch.testing.assert_close(
        gradient_of_each_image(conv2d_unfold), gradient_of_each_image(torch.conv2d)
    )
    with pytest.raises(NotImplementedError, match="jvp"):
        torch.func.jvp(lambda weight: conv2d_unfold(images, weight), (weight,), (weight,))


def test_a_swapped_network_traces_symbolically():
    model, images = swap_convolutions(small_network()), torch.randn(2, 3, 12, 12)
    assert torch.equal(torch.fx.symbolic_trace(model)(images), model(images))


def test_layers_pass_their_algorithm_on():
    layer = Conv2dUnfold(16, 16, 3, algorithm="winograd")
    swapped = swap_convolutions(nn.Conv2d(16, 16, 3), algorithm="im2col")
    unpickled = Conv2dUnfold(16, 16, 3)
    del unpickled.algorithm  # as a layer that was pickled before it had one
    for model, name in (layer, "winograd"), (swapped, "im2col"), (unpickled, "auto"):
        assert f"algorithm: {name}" in str(torch.fx.symbolic_trace(model).graph)
    with pytest.raises(ValueError, match="algorithm must be one of"):
        swap_convolutions(small_network(), algorithm="fft")
