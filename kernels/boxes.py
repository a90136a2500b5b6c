"""The box arithmetic of `csrc/boxes/rule.h`, for Triton. A box is a tuple of four tensors.

Every operation must round once, so launch with `enable_fp_fusion=False`.
"""

import triton
import triton.language as tl


@triton.jit
def load_boxes(boxes: tl.tensor, index: tl.tensor) -> tl.tuple:
    """One wide, unmasked load: every thread that needs a box repeats it, so it must be cheap."""
    corners = index.to(tl.int64)[:, None] * 4 + tl.arange(0, 4)[None, :]
    values = tl.load(boxes + corners)
    xs, ys = tl.split(tl.reshape(values, (index.shape[0], 2, 2)))
    x1, x2 = tl.split(xs)
    y1, y2 = tl.split(ys)
    return x1, y1, x2, y2


@triton.jit
def down(box: tl.tuple) -> tl.tuple:
    return [field[:, None] for field in box]


@triton.jit
def across(box: tl.tuple) -> tl.tuple:
    return [field[None, :] for field in box]


@triton.jit
def divide(numerator: tl.tensor, denominator: tl.tensor) -> tl.tensor:
    """Correctly rounded, but 0/0 is 0."""
    # Most pairs do not overlap, and a zero numerator takes the division's slow subroutine.
    zero = (numerator == 0) & (denominator == denominator)
    numerator = tl.where(zero, 1.0, numerator)
    if numerator.dtype == tl.float32:
        quotient = tl.div_rn(numerator, denominator)
    else:
        quotient = numerator / denominator
    return tl.where(zero, 0.0, quotient)


@triton.jit
def _area(box: tl.tuple) -> tl.tensor:
    return (box[2] - box[0]) * (box[3] - box[1])


@triton.jit
def shared_sides(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    """The width and height of the intersection. One is negative if the boxes are apart."""
    width = tl.minimum(a[2], b[2]) - tl.maximum(a[0], b[0])
    height = tl.minimum(a[3], b[3]) - tl.maximum(a[1], b[1])
    return width, height


@triton.jit
def intersection_and_union(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    width, height = shared_sides(a, b)
    shared = tl.maximum(width, 0.0) * tl.maximum(height, 0.0)
    return shared, (_area(a) + _area(b)) - shared


@triton.jit
def smaller_area(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """NaN unless both areas are finite."""
    return tl.minimum(a, b) + (a + b) * 0


@triton.jit
def overlap_of_smaller(a: tl.tuple, b: tl.tuple) -> tl.tensor:
    shared, _ = intersection_and_union(a, b)
    return divide(shared, smaller_area(_area(a), _area(b)))


@triton.jit
def overlap(a: tl.tuple, b: tl.tuple) -> tl.tensor:
    shared, union = intersection_and_union(a, b)
    return divide(shared, union)
