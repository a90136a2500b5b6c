"""Perturbations that try to hide a face from a window classifier, and the blur that resists them.

Windows are [B,3,32,32] in [0, 1]. A classifier returns [B,outputs], with the face logit first.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from facedet_fast.ops.conv import conv2d_unfold

type Classifier = Callable[[Tensor], Tensor]

PGD_STEPS = 10
BLUR_SIGMA = 1.0
_BLUR_RADIUS = 2


def random_noise(windows: Tensor, epsilon: float, generator: torch.Generator) -> Tensor:
    """Move every value by `epsilon`, as FGSM does, but in a random direction."""
    signs = torch.randint(2, windows.shape, generator=generator) * 2 - 1
    return (windows + epsilon * signs).clamp(0, 1)


def fgsm(classifier: Classifier, windows: Tensor, epsilon: float) -> Tensor:
    """Move every value by `epsilon` in the direction that lowers the face score."""
    return (windows - epsilon * _gradient_signs(classifier, windows)).clamp(0, 1)


def pgd(
    classifier: Classifier, windows: Tensor, epsilon: float, generator: torch.Generator
) -> Tensor:
    """Take small FGSM steps from a random start, staying within `epsilon` of `windows`."""
    low, high = (windows - epsilon).clamp(min=0), (windows + epsilon).clamp(max=1)
    attacked = low + (high - low) * torch.rand(windows.shape, generator=generator)
    for _ in range(PGD_STEPS):  # together long enough to cross the whole range
        attacked = fgsm(classifier, attacked, 2.5 * epsilon / PGD_STEPS).clamp(low, high)
    return attacked


def blur(windows: Tensor) -> Tensor:
    """Apply a 5x5 Gaussian blur, through which gradients pass."""
    taps = (-0.5 * (torch.arange(-_BLUR_RADIUS, _BLUR_RADIUS + 1) / BLUR_SIGMA) ** 2).softmax(0)
    kernel = taps.outer(taps).repeat(3, 1, 1, 1)
    return conv2d_unfold(F.pad(windows, [_BLUR_RADIUS] * 4, "reflect"), kernel, groups=3)


def _gradient_signs(classifier: Classifier, windows: Tensor) -> Tensor:
    # The logit's gradient has the signs of the loss's, and does not round to 0 on a sure face.
    with torch.enable_grad():
        windows = windows.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(classifier(windows)[:, 0].sum(), windows)
    return gradient.sign()
