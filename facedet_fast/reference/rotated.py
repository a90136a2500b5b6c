"""The overlap of rotated boxes by broadcasting, for "cxcywhr" boxes.

In the frame of one box, clamping the other's outline into it gives a closed curve around their
intersection. The area is the integral of x dy along that curve, with one term for each edge.
"""

import torch
from torch import Tensor

from facedet_fast.reference.iou import ratio, smaller_area

# For boxes that are apart, the terms cancel but for their rounding.
_NOISE = 1e-12


def rotated_box_iou(
    boxes1: Tensor,
    boxes2: Tensor,
    metric: str = "iou",
    aligned: bool = False,
    dtype: str = "float64",
) -> Tensor:
    """The overlap of every pair of rotated boxes.

    Args:
        boxes1: [...,N,5].
        boxes2: [...,M,5].
        metric: "iou" or "ios".
        aligned: box i meets only box i.
        dtype: what the result is rounded to. It is computed in float64.

    Returns:
        [...,N,M], or [...,N] when aligned.

    Example:
        >>> boxes = torch.tensor([[0, 0, 6, 4, 0], [0, 0, 6, 4, 90]])
        >>> rotated_box_iou(boxes, boxes).tolist()
        [[1.0, 0.5], [0.5, 1.0]]
    """
    a, b = (boxes1, boxes2) if aligned else (boxes1[..., :, None, :], boxes2[..., None, :, :])
    (a, area_a), (b, area_b) = _measured(a.double()), _measured(b.double())
    # Rounding errors are in proportion to the frame, so the smaller box is the better one.
    a_is_smaller = (area_a <= area_b)[..., None]
    shared = _shared_area(a.where(a_is_smaller, b), b.where(a_is_smaller, a))
    whole = smaller_area(area_a, area_b) if metric == "ios" else (area_a + area_b) - shared
    return ratio(shared, whole).to(getattr(torch, dtype))


def _measured(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Centre, half sides, cosine and sine, and the area: 0 if inverted, and NaN if not finite."""
    area = boxes[..., 2] * boxes[..., 3]
    finite = boxes.isfinite().all(-1) & area.isfinite()
    solid = finite & (boxes[..., 2] > 0) & (area > 0)
    x, y, width, height, degrees = boxes.where(solid[..., None], 0).unbind(-1)
    fields = torch.stack([x, y, width / 2, height / 2, *_turn(degrees)], -1)
    return fields, (width * height).where(finite, torch.nan)


def _turn(degrees: Tensor) -> tuple[Tensor, Tensor]:
    """The cosine and the sine. Whole quarter turns are taken out in degrees, so they are exact."""
    quarters = (degrees.detach() / 90).round()
    angle = (degrees - 90 * quarters).deg2rad()
    cos, sin = angle.cos(), angle.sin()
    odd, sign = quarters % 2 == 1, torch.where(quarters % 4 >= 2, -1, 1)
    return sign * torch.where(odd, -sin, cos), sign * torch.where(odd, cos, sin)


def _shared_area(frame: Tensor, box: Tensor) -> Tensor:
    frame_x, frame_y, limit_x, limit_y, frame_cos, frame_sin = frame.unbind(-1)
    x, y, half_width, half_height, cos, sin = box.unbind(-1)
    x, y = x - frame_x, y - frame_y
    x, y = x * frame_cos - y * frame_sin, x * frame_sin + y * frame_cos
    cos, sin = cos * frame_cos + sin * frame_sin, sin * frame_cos - cos * frame_sin
    # Parallel boxes keep their exact sides, so that a box has an IoU of 1 with itself.
    cos = torch.where(sin == 0, cos.sign(), cos)
    sin = torch.where(cos == 0, sin.sign(), sin)

    across = torch.stack([-half_width, half_width, half_width, -half_width])
    down = torch.stack([-half_height, -half_height, half_height, half_height])
    from_x, from_y = x + across * cos + down * sin, y - across * sin + down * cos
    to_x, to_y = from_x.roll(-1, 0), from_y.roll(-1, 0)

    y0, y1 = _clamp(from_y, limit_y), _clamp(to_y, limit_y)
    slope = ratio(to_x - from_x, to_y - from_y)
    x0, x1 = from_x + (y0 - from_y) * slope, to_x + (y1 - to_y) * slope
    clamped0, clamped1 = _clamp(x0, limit_x), _clamp(x1, limit_x)
    share_inside = ratio(clamped1 - clamped0, x1 - x0)
    twice_mean_x = (clamped0 + clamped1) + share_inside * ((x0 - clamped0) + (x1 - clamped1))
    shared = ((y1 - y0) * twice_mean_x).sum(0) / 2

    frame_area = 4 * limit_x * limit_y
    excess = (shared - frame_area).clamp(min=0).detach()
    return torch.where(shared > _NOISE * frame_area, shared - excess, 0)


def _clamp(value: Tensor, limit: Tensor) -> Tensor:
    """Unlike `Tensor.clamp`, it shares the gradient between a value and a limit that are equal."""
    return value.maximum(-limit).minimum(limit)
