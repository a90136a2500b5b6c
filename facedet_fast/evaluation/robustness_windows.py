"""The face windows to attack: from labels, or around the faces that a detector finds."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from facedet_fast.datasets import Photograph
from facedet_fast.detections import Detections
from facedet_fast.images import load_image
from facedet_fast.windows.networks import FACE_HEIGHT, FACE_WIDTH, WINDOW
from facedet_fast.windows.octaves import BORDER_COLOUR

WINDOWS_PER_FOUND_FACE = 32
# About as far as a face lies from the nearest window of a scan: in window sides, and in octaves.
_SHIFT, _ZOOM = 1 / 16, 1 / 6


class FaceWindows(NamedTuple):
    pixels: Tensor  # [K,3,32,32] in [0, 1]
    photographs: np.ndarray  # [K]: the number of each window's photograph


def labelled_windows(photographs: Sequence[Photograph], limit: int, seed: int) -> FaceWindows:
    """Return a centred window for each valid face that fills one, or a random `limit` of them."""
    usable = [~one.ignored & _fills_window(one.boxes) for one in photographs]
    owners = np.repeat(np.arange(len(photographs)), [mask.sum() for mask in usable])
    boxes = np.concatenate([one.boxes[mask] for one, mask in zip(photographs, usable, strict=True)])
    chosen = np.sort(np.random.default_rng(seed).permutation(len(owners))[:limit])
    owners, boxes = owners[chosen], boxes[chosen]
    crops = []
    for owner in np.unique(owners):
        picture = load_image(photographs[owner].path)
        crops += [_crop(picture, box) for box in boxes[owners == owner]]
    return _face_windows(crops, owners)


def found_windows(
    pictures: Iterable[Image.Image],
    detector: Callable[[Image.Image], Detections],
    limit: int,
    seed: int,
) -> FaceWindows:
    """Return shifted and scaled windows around each face found, stopping at `limit` of them."""
    rng = np.random.default_rng(seed)
    crops: list[np.ndarray] = []
    owners = []
    for owner, picture in enumerate(pictures):
        boxes = np.asarray(detector(picture).boxes)
        boxes = boxes[_fills_window(boxes)].repeat(WINDOWS_PER_FOUND_FACE, axis=0)
        for box in boxes[: limit - len(crops)]:
            shift, zoom = rng.uniform(-_SHIFT, _SHIFT, 2), 2 ** rng.uniform(-_ZOOM, _ZOOM)
            crops.append(_crop(picture, box, shift, zoom))
            owners.append(owner)
        if len(crops) == limit:
            break
    return _face_windows(crops, np.array(owners))


def _fills_window(boxes: np.ndarray) -> np.ndarray:
    return boxes[:, 3] - boxes[:, 1] >= FACE_HEIGHT


def _crop(
    picture: Image.Image, box: np.ndarray, shift: np.ndarray | float = 0.0, zoom: float = 1.0
) -> np.ndarray:
    """Cut out the window in which `box` has the area that the classifier is trained on."""
    first, last = box.reshape(2, 2).clip(0, picture.size)
    side = max(
        1, round(zoom * WINDOW * math.sqrt((last - first).prod() / FACE_WIDTH / FACE_HEIGHT))
    )
    left, top = np.rint((first + last) / 2 + (shift - 0.5) * side).astype(int).tolist()
    window = Image.new("RGB", (side, side), BORDER_COLOUR)
    window.paste(picture, (-left, -top))
    return np.asarray(window.resize((WINDOW, WINDOW), Image.Resampling.BILINEAR))


def _face_windows(crops: list[np.ndarray], owners: np.ndarray) -> FaceWindows:
    if not crops:
        raise ValueError(f"found no face at least {FACE_HEIGHT} pixels high to attack")
    return FaceWindows(torch.from_numpy(np.stack(crops)).permute(0, 3, 1, 2) / 255, owners)
