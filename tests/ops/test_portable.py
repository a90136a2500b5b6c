"""Tools that know only torch's own ops."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval
from torch.utils.flop_counter import FlopCounterMode

import facedet_fast as ff
from tests.ops.test_torch_integration import scene, small_network


class Convolutions(nn.Module):
    def __init__(self):
        super().__init__()
        self.network = ff.swap_convolutions(small_network())
        self.weight = nn.Parameter(torch.randn(4, 3, 2, 4))

    def forward(self, images):
        fused = ff.conv2d_unfold(images, self.weight, padding="same", activation="silu")
        columns = ff.im2col(images, 3, padding=1)
        return self.network(images), fused, columns, ff.col2im(columns, 12, 3, padding=1)


class Boxes(nn.Module):
    def forward(self, boxes, scores, classes):
        kept = ff.fast_nms(boxes, scores, 0.5)
        return (
            kept,
            ff.batched_nms(boxes, scores, classes, 0.3, score_threshold=0.2, max_output=20),
            *ff.padded_nms(boxes[None], scores[None], 0.5, max_output=70),
            ff.box_iou(boxes, boxes[kept]),
            ff.box_iou(boxes, boxes + 3, metric="ios"),
            ff.complete_box_iou(boxes, boxes + 1, aligned=True),
            *ff.match_boxes(boxes, boxes + 5),
        )


def assert_exports(model, example, others, dynamic_shapes):
    pytest.importorskip("onnxscript")
    onnxruntime = pytest.importorskip("onnxruntime")
    program = torch.onnx.export(model.eval(), example, dynamic_shapes=dynamic_shapes, verbose=False)
    assert {node.domain for node in program.model_proto.graph.node} == {""}
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    for inputs in example, *others:
        feeds = {s.name: t.numpy() for s, t in zip(session.get_inputs(), inputs, strict=True)}
        found = [torch.from_numpy(result) for result in session.run(None, feeds)]
        torch.testing.assert_close(found, list(model(*inputs)))


def test_convolutions_export_to_onnx():
    images = [(torch.randn(batch, 3, 12, 12),) for batch in (2, 3)]
    assert_exports(Convolutions(), images[0], images[1:], ({0: "batch"},))


def test_box_ops_export_to_onnx():
    def inputs(count):
        boxes, scores = scene(count)
        boxes[::7] = boxes[::7].roll(2, dims=1)  # inverted
        return boxes, scores.round(decimals=1), torch.arange(count) % 3 * 2**40

    assert_exports(Boxes(), inputs(50), [inputs(300), inputs(1)], [{0: "count"}] * 3)


def test_the_flop_counter_counts_both_passes():
    original, counts = small_network(), []
    for model in original, ff.swap_convolutions(copy.deepcopy(original)):
        with FlopCounterMode(display=False) as counter:
            model(torch.randn(2, 3, 12, 12)).sum().backward()
        counts.append(counter.get_total_flops())
    assert counts[0] == counts[1] > 0


def test_batch_norm_folds_into_a_swapped_layer():
    layer, norm, images = ff.Conv2dUnfold(3, 4, 3), nn.BatchNorm2d(4), torch.randn(2, 3, 6, 6)
    norm(layer(images))  # gives it statistics
    fused = fuse_conv_bn_eval(layer.eval(), norm.eval())
    assert type(fused) is ff.Conv2dUnfold
    torch.testing.assert_close(fused(images), norm(layer(images)))
