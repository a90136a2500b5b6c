"""A picture at successive halvings of its size.

A bilinear pyramid skips pixels below a scale of one half. So the detector and its
training both filter down to the nearest octave, and interpolate only within it.
"""

from collections.abc import Iterator

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from facedet_fast.windows.networks import FACE_HEIGHT

# What a window sees beyond the edge of the picture.
BORDER_COLOUR = (128, 128, 128)
# Wide enough to centre a window on a face that the edge cuts, at the smallest scale of an octave.
BORDER = 16


def octaves(picture: Image.Image, scale: float = 1.0) -> Iterator[Image.Image]:
    """Yield `picture` at `scale`, then at half of that and so on, while a face could fit."""
    while min(picture.size) * scale >= FACE_HEIGHT / 2:
        size = round(picture.width * scale), round(picture.height * scale)
        if size != picture.size:
            picture = picture.resize(size, Image.Resampling.BILINEAR, reducing_gap=2.0)
        yield picture
        scale = 0.5


def to_tensor(picture: Image.Image) -> Tensor:
    """Return an RGB `picture` as the networks take it: floats [3,H,W] in [0, 1]."""
    return torch.from_numpy(np.array(picture)).permute(2, 0, 1).float().div_(255)


def bordered_tensor(octave: Image.Image) -> Tensor:
    """Return `octave` inside its border, as a tensor."""
    return to_tensor(ImageOps.expand(octave, BORDER, BORDER_COLOUR))


def to_picture_pixels(boxes: Tensor, octave: Image.Image, picture: Image.Image) -> Tensor:
    """Move xyxy `boxes` from the pixels of `bordered_tensor(octave)` to those of `picture`."""
    zoom = [picture.width / octave.width, picture.height / octave.height]
    return (boxes - BORDER) * boxes.new_tensor(zoom * 2)
