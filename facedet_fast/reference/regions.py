"""Rectangles of an image resized to squares, in naive PyTorch."""

import torch
from torch import Tensor

_GREY = 128


def regions_around(boxes: Tensor, zoom: float) -> Tensor:
    """Return xyxy `boxes` [K,4] enlarged about their centres, in whole pixels and never empty."""
    near, far = boxes[:, :2].double(), boxes[:, 2:].double()
    margins = (far - near) * (zoom - 1) / 2
    near, far = (near - margins + 0.5).floor().long(), (far + margins + 0.5).floor().long()
    return torch.cat([near, far.maximum(near + 1)], dim=1)


def cut_regions(image: Tensor, regions: Tensor, side: int) -> Tensor:
    """Resize `regions` [K,4] of uint8 `image` [H,W,3] to whole-numbered floats [K,3,side,side].

    Along each axis a pixel blends two of the image's, first down and then across. Beyond the image,
    all is grey.
    """
    height, width, _ = image.shape
    left, right, across = (a[:, None, :] for a in _tap_pairs(regions[:, 0], regions[:, 2], side))
    top, bottom, down = (a[:, :, None] for a in _tap_pairs(regions[:, 1], regions[:, 3], side))

    def pixels(rows: Tensor, columns: Tensor) -> Tensor:
        inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        places = rows.clamp(0, height - 1) * width + columns.clamp(0, width - 1)
        return image.flatten(end_dim=1)[places].float().where(inside[..., None], _GREY)

    before = _blend(pixels(top, left), pixels(bottom, left), down)
    after = _blend(pixels(top, right), pixels(bottom, right), down)
    return _blend(before, after, across).permute(0, 3, 1, 2)


def _tap_pairs(starts: Tensor, ends: Tensor, side: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the two source pixels [K,side] along an axis, and the second one's weight out of 256.

    They are neighbours, or half a step apart where the region shrinks.
    """
    starts, lengths = starts[:, None], (ends - starts)[:, None]
    gaps = ((lengths + side) // (2 * side)).clamp(min=1)
    spreads = 128 * (gaps - 1)
    # In 256ths of a pixel, from the centre of the pixel before the region.
    odd = 2 * torch.arange(side, device=starts.device) + 1
    positions = odd * lengths * 128 // side + 128 - spreads
    firsts = starts - 1 + positions // 256
    return firsts, firsts + gaps, (positions % 256 + spreads) // gaps


def _blend(a: Tensor, b: Tensor, weights: Tensor) -> Tensor:
    return (a + (b - a) * (weights[..., None].float() / 256) + 0.5).floor()
