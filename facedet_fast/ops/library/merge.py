"""`merge_boxes` as an op of torch."""

from typing import Any

import torch
from torch import Tensor

from facedet_fast.ops.compute import merge as compute
from facedet_fast.ops.library.registry import Op


def _fake_merge_boxes(boxes: Tensor, *_: Any) -> tuple[Tensor, Tensor, Tensor]:
    count = torch.library.get_ctx().new_dynamic_size()
    leaders = boxes.new_empty(count, dtype=torch.int64)
    return boxes.new_empty(count, 4), leaders, leaders.new_empty(boxes.shape[0])


merge_boxes = Op(
    compute.merge_boxes,
    "(Tensor boxes, Tensor scores, Tensor? idxs, float iou_threshold, str metric, str method,"
    " str? backend) -> (Tensor, Tensor, Tensor)",
    _fake_merge_boxes,
)
