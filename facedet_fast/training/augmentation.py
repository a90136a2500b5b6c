"""The pixels of samples, plain or varied so that the network cannot learn them by heart."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from facedet_fast.training.colours import SAME_COLOUR, random_colours
from facedet_fast.training.samples import BACKGROUND, Samples
from facedet_fast.training.scenes import Scene, as_rgb, view_of
from facedet_fast.windows.networks import WINDOW

_FACE_TILT = math.radians(11)
# A mined window is hard only as it was found; turned further, it becomes easy.
_BACKGROUND_TILT = math.radians(4)


def plain_crops(scenes: Sequence[Scene], samples: Samples) -> Tensor:
    """Return the windows as the detector would see them: [K,3,32,32] in [0, 1]."""
    nothing = torch.zeros(len(samples))
    return _crops(
        scenes, samples, angles=nothing, blurs=nothing, colours=itertools.repeat(SAME_COLOUR)
    )


def augmented_crops(
    scenes: Sequence[Scene], samples: Samples, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Return the windows tilted, blurred, mirrored, recoloured and occluded, with their offsets."""
    count = len(samples)
    tilts = torch.where(samples.labels == BACKGROUND, _BACKGROUND_TILT, _FACE_TILT)
    blurs = _sometimes(0.2, count) * torch.rand(count) * 1.5
    crops = _crops(
        scenes, samples, tilts * torch.randn(count), blurs, iter(random_colours(rng, count))
    )
    mirrored = _sometimes(0.5, count)
    crops[mirrored] = crops[mirrored].flip(-1)
    offsets = samples.offsets.clone()
    offsets[mirrored, 0] *= -1
    return occlude(crops), offsets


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


def _crops(
    scenes: Sequence[Scene],
    samples: Samples,
    angles: Tensor,
    blurs: Tensor,
    colours: Iterator[np.ndarray],
) -> Tensor:
    columns = (column.tolist() for column in (samples.scenes, samples.windows, angles, blurs))
    words = np.empty((len(samples), WINDOW, WINDOW), np.uint32)
    for out, index, (x1, y1, x2, y2), angle, blur in zip(words, *columns, strict=True):
        centre, steps = ((x1 + x2) / 2, (y1 + y2) / 2), ((x2 - x1) / WINDOW, (y2 - y1) / WINDOW)
        affine = view_of(centre, (WINDOW / 2, WINDOW / 2), steps, angle)
        scenes[index].render(out, affine, blur, next(colours))
    return torch.from_numpy(as_rgb(words)).permute(0, 3, 1, 2).float().div_(255)


def _sometimes(probability: float, count: int) -> Tensor:
    return torch.rand(count) < probability


def _uniform(low: float, high: float, *shape: int) -> Tensor:
    return torch.empty(shape).uniform_(low, high)
