"""The pixels of samples, plain or varied so that the network cannot learn them by heart."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from facedet_fast.detector.networks import WINDOW
from facedet_fast.training.samples import BACKGROUND, Samples
from facedet_fast.training.scenes import Scene

_FACE_TILT = math.radians(11)
# A mined window is hard only as it was found; turned further, it becomes easy.
_BACKGROUND_TILT = math.radians(4)


def plain_crops(scenes: Sequence[Scene], samples: Samples) -> Tensor:
    """Return the windows as the detector would see them: [K,3,32,32] in [0, 1]."""
    nothing = torch.zeros(len(samples))
    return _crops(scenes, samples, angles=nothing, blurs=nothing)


def augmented_crops(scenes: Sequence[Scene], samples: Samples) -> tuple[Tensor, Tensor]:
    """Return the windows tilted, blurred, mirrored, recoloured and occluded, with their offsets."""
    count = len(samples)
    tilts = torch.where(samples.labels == BACKGROUND, _BACKGROUND_TILT, _FACE_TILT)
    blurs = _sometimes(0.2, count) * torch.rand(count) * 1.5
    crops = _crops(scenes, samples, tilts * torch.randn(count), blurs)
    mirrored = _sometimes(0.5, count)
    crops[mirrored] = crops[mirrored].flip(-1)
    offsets = samples.offsets.clone()
    offsets[mirrored, 0] *= -1
    return occlude(recolour(crops)), offsets


def recolour(images: Tensor) -> Tensor:
    """Return RGB `images` [B,3,H,W] with random saturation, tint, contrast and brightness."""
    count = len(images)
    saturation = (_uniform(0.5, 1.4, count) * ~_sometimes(0.15, count)).view(-1, 1, 1)
    gains = _uniform(-0.5, 0.3, count, 1).exp() * _uniform(0.9, 1.1, count, 3)
    mixing = gains[:, :, None] * (saturation * torch.eye(3) + (1 - saturation) / 3)
    pixels = images.permute(0, 2, 3, 1).reshape(count, -1, 3)
    pixels = torch.baddbmm(_uniform(-0.08, 0.12, count, 1, 1), pixels, mixing.mT).clamp_(0, 1)
    return pixels.view(count, *images.shape[2:], 3).permute(0, 3, 1, 2)


def occlude(images: Tensor) -> Tensor:
    """Cover a rectangle in some of `images` with the same part of another, in place."""
    count, _, height, width = images.shape
    chosen = _sometimes(0.25, count).nonzero()[:, 0]
    centres, reaches = torch.rand(2, len(chosen), 1), _uniform(0.08, 0.25, 2, len(chosen), 1)
    rows = (torch.linspace(0, 1, height) - centres[0]).abs() < reaches[0]
    columns = (torch.linspace(0, 1, width) - centres[1]).abs() < reaches[1]
    covered = rows[:, None, :, None] & columns[:, None, None, :]
    # Upside down, so that the cover never supplies a face's missing part.
    covers = images[torch.randint(count, (len(chosen),))].flip(-2)
    images[chosen] = torch.where(covered, covers, images[chosen])
    return images


def _crops(scenes: Sequence[Scene], samples: Samples, angles: Tensor, blurs: Tensor) -> Tensor:
    columns = (column.tolist() for column in (samples.scenes, samples.windows, angles, blurs))
    data = bytearray().join(
        scenes[index].crop(window, WINDOW, angle, blur)
        for index, window, angle, blur in zip(*columns, strict=True)
    )
    pixels = torch.frombuffer(data, dtype=torch.uint8).view(-1, WINDOW, WINDOW, 3)
    return pixels.permute(0, 3, 1, 2).float().div_(255)


def _sometimes(probability: float, count: int) -> Tensor:
    return torch.rand(count) < probability


def _uniform(low: float, high: float, *shape: int) -> Tensor:
    return torch.empty(shape).uniform_(low, high)
