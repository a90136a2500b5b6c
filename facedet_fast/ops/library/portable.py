"""The ops in torch's own terms, for two tools that know no others: the ONNX exporter and the
FLOP counter. Each formula takes the arguments of the op of its name.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
import torch.nn.functional as F
from torch import Tensor

from facedet_fast import reference
from facedet_fast.ops.observers import is_counting_flops


def portable_formula(name: str) -> Callable[..., Any] | None:
    """What should run in place of this op, if one of those tools is looking on."""
    onnx = sys.modules.get("torch.onnx")  # it is slow to import, and idle until it is imported
    if onnx is not None and onnx.is_in_onnx_export():
        return _FOR_ONNX.get(name)
    return _conv2d if name == "conv2d" and is_counting_flops(torch) else None


def _conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    activation: str | None,
    *_: Any,
) -> Tensor:
    top, left, bottom, right = padding
    if (top, left) != (bottom, right):
        input = F.pad(input, (0, right - left, 0, bottom - top))
    sums = F.conv2d(input, weight, bias, stride, (top, left), dilation, groups)
    return reference.ACTIVATIONS[activation](sums)


def _im2col(input: Tensor, *window: Any) -> Tensor:
    return F.unfold(input, *window[:4])


def _col2im(input: Tensor, size: Sequence[int], *window: Any) -> Tensor:
    return F.fold(input, tuple(size), *window[:4])


def _box_iou(
    boxes1: Tensor, boxes2: Tensor, kind: str, aligned: bool, eps: float, backend: str | None
) -> Tensor:
    return reference.box_iou(boxes1, boxes2, kind, aligned, eps)


def _best_match(candidates: Tensor, truth: Tensor, backend: str | None) -> tuple[Tensor, Tensor]:
    # A first column that loses to any true box gives the index -1 where there are none.
    overlaps = F.pad(reference.box_iou(candidates, truth).nan_to_num(0), (1, 0), value=-1)
    iou, column = overlaps.max(dim=1)
    return column - 1, iou.clamp(min=0)


def _nms(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor | None,
    iou_threshold: float,
    score_threshold: float | None,
    max_output: int | None,
    backend: str | None,
    metric: str = "iou",
) -> Tensor:
    """ONNX's NonMaxSuppression, on ranks instead of scores, so that ties fall as ours do."""
    if metric != "iou" or boxes.shape[-1] != 4:
        raise NotImplementedError('ONNX has NMS only for upright boxes and metric="iou"')
    scores, order = scores.sort(descending=True)  # ONNX's TopK puts the lowest index first
    boxes = boxes[order].float()
    # ONNX would turn an inverted box over. Without area, it suppresses nothing.
    upright = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
    boxes = torch.where(upright[:, None], boxes, 0)
    # From N down to 1, in a row for each class. A box takes no part where it has 0.
    ranks = torch.arange(order.shape[0], 0, -1, device=order.device).float()[None]
    if score_threshold is not None:
        ranks = ranks * (scores > score_threshold)
    if idxs is not None:
        ranks = ranks * (idxs[order] == idxs.unique()[:, None])
    no_limit = order.new_tensor([2**31 - 1])
    thresholds = boxes.new_tensor([min(iou_threshold, 1.0)]), boxes.new_tensor([0.0])
    selected = torch.onnx.ops.symbolic(
        "NonMaxSuppression",
        (boxes[None], ranks[None], no_limit, *thresholds),
        dtype=torch.int64,
        shape=(upright.sum().item(), 3),  # type: ignore[arg-type]  # stands for an unknown size
    )
    positions = selected[:, 2].sort().values
    kept = order[positions[positions >= 0]]  # this filter gives the result a size of its own
    return kept if max_output is None else kept[torch.ones_like(kept).cumsum(0) <= max_output]


def _padded_nms(
    boxes: Tensor, scores: Tensor, idxs: Tensor | None, *options: Any
) -> tuple[Tensor, Tensor]:
    """For a batch of fixed size."""
    _, _, max_output, *_ = options
    rows = []
    for image in range(boxes.shape[0]):
        kept = _nms(boxes[image], scores[image], None if idxs is None else idxs[image], *options)
        padded = torch.cat([kept, kept.new_full((max_output,), -1)])
        rows.append(padded[torch.arange(max_output, device=kept.device)])
    indices = torch.stack(rows)
    return indices, (indices >= 0).sum(dim=1)


def _merge_boxes(*_: Any) -> NoReturn:
    raise NotImplementedError("ONNX has no form of merge_boxes: merge the exported model's boxes")


def _rotated_box_iou(*_: Any) -> NoReturn:
    raise NotImplementedError("ONNX has no overlap of rotated boxes")


_FOR_ONNX: dict[str, Callable[..., Any]] = {
    formula.__name__.removeprefix("_"): formula
    for formula in (
        _conv2d,
        _im2col,
        _col2im,
        _box_iou,
        _best_match,
        _nms,
        _padded_nms,
        _merge_boxes,
        _rotated_box_iou,
    )
}
