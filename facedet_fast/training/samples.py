"""Windows to learn from: where they are drawn, and the rule for labelling them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor

from facedet_fast.ops.iou import match_boxes
from facedet_fast.training.scenes import Scene
from facedet_fast.windows.networks import FACE_HEIGHT, FACE_WIDTH, WINDOW
from facedet_fast.windows.offsets import encode_offsets

# The first three are those of `match_boxes`. An IGNORED window teaches only where its face is; an
# UNUSABLE one lies on a face that is not learnable, and teaches nothing.
FACE, BACKGROUND, IGNORED, UNUSABLE = 1, 0, -1, -2
# A face lower than this, in pixels, has too little detail to fill a window.
SMALLEST_FACE = 18
# Faces below this height are drawn less often, or the blurred faces of crowds would dominate.
_FULL_WEIGHT_HEIGHT = 48
_HEAVY_OCCLUSION = 2


@dataclass(frozen=True)
class Samples:
    """Labelled windows, each in one of a list of scenes."""

    scenes: Tensor  # int64 [K], positions in that list
    windows: Tensor  # [K,4] xyxy
    labels: Tensor  # [K]: FACE, BACKGROUND, IGNORED or UNUSABLE
    offsets: Tensor  # [K,4] to the face; zero unless FACE or IGNORED

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, chosen: Tensor | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[chosen] for field in fields(self)))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls(*(torch.cat([getattr(p, field.name) for p in parts]) for field in fields(cls)))

    def draw(self, count: int) -> Self:
        """Return `count` samples chosen with replacement, or none if there are none."""
        return self[torch.randint(len(self), (count,))] if len(self) else self


def learnable(scene: Scene) -> Tensor:
    """Return which of the scene's faces are examples of a face."""
    visible = scene.photograph.attributes.get("occlusion", 0) < _HEAVY_OCCLUSION
    tall = scene.boxes[:, 3] - scene.boxes[:, 1] >= SMALLEST_FACE
    return torch.from_numpy(~scene.ignored & visible & tall)


def has_box(labels: Tensor) -> Tensor:
    """Return which of `labels` come with offsets to learn."""
    return (labels == FACE) | (labels == IGNORED)


def label_windows(scenes: Sequence[Scene], index: int, windows: Tensor) -> Samples:
    """Label `windows` of `scenes[index]` by the IoU of their face-shaped middle with each face.

    At least 0.5 is a face, under 0.3 is background, and between them is ignored.
    """
    scene = scenes[index]
    owners = torch.full((len(windows),), index)
    if len(scene.boxes) == 0 or len(windows) == 0:
        labels = torch.full((len(windows),), BACKGROUND)
        return Samples(owners, windows, labels, torch.zeros_like(windows))
    face_shape = torch.tensor([FACE_WIDTH, FACE_HEIGHT]) / WINDOW
    middles = _boxes_at(_centres(windows), (windows[:, 2:] - windows[:, :2]) * face_shape)
    boxes = torch.from_numpy(scene.boxes)
    labels, nearest, _ = match_boxes(middles, boxes)
    labels = labels.long().where((labels == BACKGROUND) | learnable(scene)[nearest], UNUSABLE)
    offsets = encode_offsets(windows, boxes[nearest])
    return Samples(owners, windows, labels, offsets.where(has_box(labels)[:, None], 0))


def windows_near_faces(scenes: Sequence[Scene], count: int) -> Samples:
    """Return about `count` windows shifted, scaled and stretched around the learnable faces."""
    faces = [torch.from_numpy(scene.boxes)[learnable(scene)] for scene in scenes]
    weights = [(boxes[:, 3] - boxes[:, 1]).clamp(max=_FULL_WEIGHT_HEIGHT) for boxes in faces]
    rate = count / torch.cat(weights).sum().clamp(min=1)
    parts = []
    for index, (boxes, weight) in enumerate(zip(faces, weights, strict=True)):
        boxes = boxes.repeat_interleave(torch.poisson(weight * rate).long(), dim=0)
        areas = (boxes[:, 2:] - boxes[:, :2]).prod(dim=1, keepdim=True)
        sides = WINDOW * (areas / (FACE_WIDTH * FACE_HEIGHT)).sqrt()
        centres = _centres(boxes) + 0.07 * sides * torch.randn(len(boxes), 2)
        stretch = (0.18 * torch.randn(len(boxes), 1) + 0.05 * torch.randn(len(boxes), 2)).exp()
        parts.append(label_windows(scenes, index, _boxes_at(centres, sides * stretch)))
    return Samples.join(parts)


def random_background(scenes: Sequence[Scene], count: int) -> Samples:
    """Return about `count` background windows of every size, from anywhere in the scenes."""
    per_scene = -(-count // len(scenes))
    parts = []
    for index, scene in enumerate(scenes):
        size = torch.tensor(scene.size)
        sides = WINDOW * (size.min() / WINDOW) ** torch.rand(per_scene, 1)
        windows = _boxes_at(size * torch.rand(per_scene, 2), sides)
        parts.append(label_windows(scenes, index, windows))
    samples = Samples.join(parts)
    return samples[samples.labels == BACKGROUND]


def _centres(boxes: Tensor) -> Tensor:
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def _boxes_at(centres: Tensor, sizes: Tensor) -> Tensor:
    return torch.cat([centres - sizes / 2, centres + sizes / 2], dim=1)
