"""The IoU launchers on every tile shape."""

import math

import pytest
import torch
from torchvision import ops

from facedet_fast.kernels import iou

PEERS = {
    "iou": ops.box_iou,
    "generalized": ops.generalized_box_iou,
    "distance": ops.distance_box_iou,
    "complete": ops.complete_box_iou,
}


def random_boxes(*shape, dtype=torch.float32):
    generator = torch.Generator().manual_seed(math.prod(shape))
    corner, sides = torch.rand(2, *shape, 2, generator=generator, dtype=dtype)
    return torch.cat([corner * 50, corner * 50 + 100**sides], -1)


def box_iou(boxes1, boxes2, kind, device, aligned=False):
    shape = boxes1.shape[:2] if aligned else (*boxes1.shape[:2], boxes2.shape[1])
    out = torch.full(shape, 7, dtype=boxes1.dtype, device=device)
    iou.box_iou(out, boxes1.to(device), boxes2.to(device), kind, aligned, 1e-7)
    return out.cpu()


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (65, 17), (17, 129), (33, 1025), (3, 1040)])
def test_plain_iou_is_torchvisions_to_the_bit(rows, columns, device):
    boxes1, boxes2 = random_boxes(2, rows), random_boxes(2, columns)
    assert torch.equal(box_iou(boxes1, boxes2, "iou", device), ops.box_iou(boxes1, boxes2))


@pytest.mark.parametrize("kind", PEERS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 5e-7), (torch.float64, 1e-15)])
def test_every_kind_pairwise_and_aligned(kind, dtype, tolerance, device):
    boxes1, boxes2 = random_boxes(2, 1, 300, dtype=dtype)
    expected = PEERS[kind](boxes1[0], boxes2[0])
    pairwise = box_iou(boxes1[:, :20], boxes2, kind, device)[0]
    torch.testing.assert_close(pairwise, expected[:20], rtol=0, atol=tolerance)
    aligned = box_iou(boxes1, boxes2, kind, device, aligned=True)[0]
    torch.testing.assert_close(aligned, expected.diagonal(), rtol=0, atol=tolerance)


def test_a_batch_stride_of_zero(device):
    boxes1, boxes2 = random_boxes(3, 5), random_boxes(1, 6)
    result = box_iou(boxes1, boxes2.to(device).expand(3, 6, 4), "iou", device)
    assert torch.equal(result, ops.box_iou(boxes1, boxes2.expand(3, 6, 4)))


@pytest.mark.parametrize("kind", PEERS)
def test_points_give_zero_and_nan_gives_nan(kind, device):
    boxes = torch.tensor([[[1, 1, 1, 1], [math.nan, 0, 5, 5], [0, 0, 5, math.nan]]])
    result = box_iou(boxes, boxes, kind, device).flatten()
    assert result[0] == 0
    assert result[1:].isnan().all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_matching_takes_the_first_of_equal_boxes_and_ignores_nan(dtype, device):
    candidates, truth = random_boxes(130, dtype=dtype), random_boxes(9, dtype=dtype).repeat(3, 1)
    candidates[5] = truth[2] = math.nan
    index, best = iou.match_boxes(candidates.to(device), truth.to(device))
    expected = ops.box_iou(candidates, truth).nan_to_num().max(1)
    assert torch.equal(index.cpu(), expected.indices)
    assert torch.equal(best.cpu(), expected.values)


@pytest.mark.usefixtures("gpu")
def test_more_than_two_billion_pairs():
    boxes = random_boxes(1, 47_000).cuda()
    out = boxes.new_empty(1, 47_000, 47_000)
    iou.box_iou(out, boxes, boxes, "iou", False, 0.0)
    assert torch.equal(out[0, -3:].cpu(), ops.box_iou(boxes[0, -3:].cpu(), boxes[0].cpu()))
