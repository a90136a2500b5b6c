"""Hard-negative mining: the background windows of whole photographs that look most like faces."""

from collections.abc import Callable, Sequence

import torch
from PIL import Image
from torch import Tensor

from facedet_fast.training.samples import BACKGROUND, Samples, label_windows
from facedet_fast.training.scenes import Scene
from facedet_fast.windows.networks import STRIDE, WINDOW
from facedet_fast.windows.octaves import bordered_tensor, octaves, to_picture_pixels
from facedet_fast.windows.pyramid import rescale

# A score of about 0.05. Windows below it teach nothing.
EASY_LOGIT = -3.0


@torch.no_grad()
def hardest_background(
    shared: Callable[[Tensor], Tensor], scenes: Sequence[Scene], index: int, count: int
) -> tuple[Samples, Tensor]:
    """Return up to `count` background windows of `scenes[index]` and their logits, highest first.

    `shared` comes from `share_features`. It scans each octave at one random scale.
    """
    scene = scenes[index]
    found_windows, found_logits = [torch.empty(0, 4)], [torch.empty(0)]
    picture = Image.fromarray(scene.pixels)
    for octave in octaves(picture):
        whole = bordered_tensor(octave)[None]
        scale = 0.5 ** torch.rand(()).item()
        if min(whole.shape[2:]) * scale < WINDOW:
            continue
        level = rescale(whole, scale)
        logits = shared(level)[0, 0]
        hard = logits > EASY_LOGIT
        corners = hard.nonzero().flip(1) * STRIDE
        zoom = torch.tensor([whole.shape[3] / level.shape[3], whole.shape[2] / level.shape[2]])
        windows = torch.cat([corners * zoom, (corners + WINDOW) * zoom], dim=1)
        found_windows.append(to_picture_pixels(windows, octave, picture))
        found_logits.append(logits[hard])
    samples, logits = (
        label_windows(scenes, index, torch.cat(found_windows)),
        torch.cat(found_logits),
    )
    background = (samples.labels == BACKGROUND).nonzero()[:, 0]
    hardest = background[logits[background].topk(min(count, len(background))).indices]
    return samples[hardest], logits[hardest]
