"""Box regression: a box described relative to the window that saw it."""

import torch
from torch import Tensor

from facedet_fast.reference.windows import MAX_LOG_RATIO


def encode_offsets(windows: Tensor, boxes: Tensor) -> Tensor:
    """Return the offsets [K,4] that turn each of `windows` into its box (both xyxy [K,4]).

    They are the shift of the centre in window widths and heights, then the logarithms of the
    width and height ratios. So they do not change when the image is rescaled.
    """
    window_centres, window_sizes = _centres_and_sizes(windows)
    centres, sizes = _centres_and_sizes(boxes)
    shifts = (centres - window_centres) / window_sizes
    return torch.cat([shifts, torch.log(sizes / window_sizes)], dim=1)


def decode_offsets(windows: Tensor, offsets: Tensor) -> Tensor:
    """Return the xyxy boxes [K,4] that `offsets` describe: the inverse of `encode_offsets`."""
    window_centres, window_sizes = _centres_and_sizes(windows)
    centres = window_centres + offsets[:, :2] * window_sizes
    half_sizes = window_sizes * offsets[:, 2:].clamp(max=MAX_LOG_RATIO).exp() / 2
    return torch.cat([centres - half_sizes, centres + half_sizes], dim=1)


def _centres_and_sizes(boxes: Tensor) -> tuple[Tensor, Tensor]:
    return (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
