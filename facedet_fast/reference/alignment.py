"""Aligned crops: a least-squares fit, a mean over blocks of pixels, and bilinear sampling."""

import torch
import torch.nn.functional as F
from torch import Tensor

_LARGEST_BLOCK = 128


def align_faces(pixels: Tensor, landmarks: Tensor, template: Tensor, size: int) -> Tensor:
    """Cut out the crops in which each face's landmarks lie nearest to `template`.

    Args:
        pixels: [H,W,C].
        landmarks: [K,P,2] as x and y. Whole numbers are the centres of pixels.
        template: [P,2].
        size: the crops' side.

    Returns:
        float64 [K,size,size,C], not rounded.

    Example:
        >>> pixels, template = torch.arange(16).view(4, 4, 1), torch.tensor([[0, 0], [1, 1]])
        >>> align_faces(pixels, template[None] + 2, template, 2).round().flatten().tolist()
        [10.0, 11.0, 14.0, 15.0]
    """
    height, width, channels = pixels.shape
    planes = pixels.permute(2, 0, 1).double()[None]
    steps = torch.arange(size, dtype=torch.float64)
    in_crop = steps + 1j * steps[:, None]
    crops = torch.empty(len(landmarks), size, size, channels, dtype=torch.float64)
    for crop, points in zip(crops, landmarks, strict=True):
        # On points as complex numbers, a similarity is `turn * point + shift`.
        found, wanted = (p[:, 0].double() + 1j * p[:, 1].double() for p in (points, template))
        terms = torch.stack([found, torch.ones_like(found)], dim=1)
        turn, shift = torch.linalg.lstsq(terms, wanted).solution
        block = min(max(int(1 / turn.abs() + 0.5), 1), _LARGEST_BLOCK)
        means = F.avg_pool2d(F.pad(planes, (0, -width % block, 0, -height % block)), block)
        in_image = torch.view_as_real((in_crop - shift) / turn)
        sides = block * torch.tensor(means.shape[:1:-1])
        grid = 2 * (in_image + 0.5) / sides - 1
        crop.copy_(F.grid_sample(means, grid[None], align_corners=False)[0].permute(1, 2, 0))
    return crops
