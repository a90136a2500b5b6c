"""`nms`, `padded_nms` and `soft_nms` as ops of torch."""

from typing import Any

import torch
from torch import Tensor

from facedet_fast.ops.compute import nms as compute
from facedet_fast.ops.library.registry import Op

_BOXES = "Tensor boxes, Tensor scores, Tensor? idxs, float iou_threshold, float? score_threshold"
_OPTIONS = 'str? backend, str metric="iou"'


def _indices(like: Tensor, *shape: Any) -> Tensor:
    return like.new_empty(shape, dtype=torch.int64)


def _fake_nms(boxes: Tensor, *_: Any) -> Tensor:
    return _indices(boxes, torch.library.get_ctx().new_dynamic_size())


def _fake_padded_nms(boxes: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    _scores, _idxs, _iou_threshold, _score_threshold, max_output, *_ = arguments
    return _indices(boxes, boxes.shape[0], max_output), _indices(boxes, boxes.shape[0])


def _fake_soft_nms(boxes: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    kept = _fake_nms(boxes)
    return kept, boxes.new_empty(kept.shape)


nms = Op(compute.nms, f"({_BOXES}, SymInt? max_output, {_OPTIONS}) -> Tensor", _fake_nms)
padded_nms = Op(
    compute.padded_nms,
    f"({_BOXES}, SymInt max_output, {_OPTIONS}) -> (Tensor, Tensor)",
    _fake_padded_nms,
    batched=3,
)
soft_nms = Op(
    compute.soft_nms,
    "(Tensor boxes, Tensor scores, str method, float sigma, float iou_threshold,"
    " float score_threshold, str? backend) -> (Tensor, Tensor)",
    _fake_soft_nms,
)
