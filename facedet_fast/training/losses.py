"""What the networks minimise."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from facedet_fast.detector.head import channels_of
from facedet_fast.detector.model import SingleStageModel
from facedet_fast.detector.refiner_network import frames_of, refined_boxes
from facedet_fast.detector.single_stage import decode_boxes, decode_landmarks
from facedet_fast.graph import Grid
from facedet_fast.reference.iou import box_iou
from facedet_fast.training.faces import BOX, CHANCE, POINTS
from facedet_fast.training.samples import BACKGROUND, FACE, has_box
from facedet_fast.training.targets import IGNORED, NEARBY, POSITIVE

_NEARBY_WEIGHT, _BACKGROUND_WEIGHT, _LANDMARK_WEIGHT = 0.15, 2.0, 0.5
# A nearby cell whose box overlaps its face this much may score highly.
_FINDING_IOU = 0.55
# The points of a face smaller than this, in pixels, are largely guesses, and count for less.
_SHARP_FACE_SIZE = 24
# Between these overlaps, a refined box goes from missing its face to finding it.
_MISSING_IOU, _SURE_IOU = 0.4, 0.6
_REFINER_LOCATION_WEIGHT = 2.0


def window_loss(outputs: Tensor, labels: Tensor, offsets: Tensor) -> Tensor:
    """Return cross-entropy over faces and background, plus a box loss over windows near a face.

    Windows in the ignore band learn their box too: they may score highly, and must then point at
    the face.
    """
    scored = (labels == FACE) | (labels == BACKGROUND)
    located = has_box(labels)
    score_loss = F.binary_cross_entropy_with_logits(
        outputs[scored, 0], labels[scored].to(outputs.dtype), reduction="sum"
    )
    box_loss = F.smooth_l1_loss(outputs[located, 1:], offsets[located], beta=0.05, reduction="sum")
    return (score_loss + box_loss) / len(labels)


def head_loss(
    outputs: Tensor,
    model: SingleStageModel,
    grid: Grid,
    roles: Tensor,
    owners: Tensor,
    faces: Tensor,
) -> Tensor:
    """Return one head's score, box and landmark losses, summed over its cells [B,rows,columns].

    `owners` are rows of the table `faces`. A box that is a face only by some chance teaches as a
    face that often, and as background otherwise.
    """
    _, height, width = roles.shape
    outputs, roles = outputs.permute(0, 2, 3, 1).flatten(end_dim=2), roles.flatten()
    has_face = (roles == POSITIVE) | (roles == NEARBY)
    cells = _cells_to_decode(has_face)
    places = torch.arange(len(roles), device=roles.device)[cells]
    on_faces, truth = outputs[cells].float(), faces[owners.flatten()[cells]]
    boxes = decode_boxes(on_faces, places // width % height, places % width, grid)
    true_boxes, chances = truth[:, BOX], truth[:, CHANCE] * has_face[cells]
    positive = roles[cells] == POSITIVE

    errors = 1 - box_iou(boxes, true_boxes, "distance", aligned=True)
    if "landmarks" in model.outputs:
        errors = errors + _landmark_errors(decode_landmarks(on_faces, boxes.detach()), truth)
    location_loss = (torch.where(positive, 1.0, _NEARBY_WEIGHT) * chances * errors).sum()

    # A positive cell's target is the IoU of its own box, so that scores compare across face sizes.
    overlaps = box_iou(boxes.detach(), true_boxes, aligned=True)
    logits = outputs[..., 0].float().contiguous()
    # Background fades as it becomes easy, as in focal loss. Faces never do.
    weights = _BACKGROUND_WEIGHT * logits.detach().sigmoid().square_() * (roles != IGNORED)
    as_face = chances * positive
    as_background = weights[cells] * (1 - chances * (positive | (overlaps >= _FINDING_IOU)))
    weights[cells] = as_face + as_background
    targets = torch.zeros_like(logits)
    targets[cells] = overlaps * as_face / (as_face + as_background).clamp(min=1e-12)
    score_loss = F.binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum")
    return location_loss + score_loss


def refiner_loss(outputs: Tensor, names: Sequence[str], regions: Tensor, faces: Tensor) -> Tensor:
    """Return the mean loss of a refiner's `outputs` [K,channels], which are those of `names`.

    `faces` has a row for each of `regions`. The score learns whether the refined box finds it.
    """
    boxes, true_boxes, chances = refined_boxes(outputs, regions), faces[:, BOX], faces[:, CHANCE]
    errors = 1 - box_iou(boxes, true_boxes, "distance", aligned=True)
    if "landmarks" in names:
        origins, units = frames_of(regions)
        offsets = outputs[:, channels_of(names)["landmarks"]].unflatten(1, (-1, 2))
        errors = errors + _landmark_errors(origins[:, None] + offsets * units[:, None], faces)
    overlaps = box_iou(boxes.detach(), true_boxes, aligned=True)
    finds = ((overlaps - _MISSING_IOU) / (_SURE_IOU - _MISSING_IOU)).clamp(0, 1)
    score_loss = F.binary_cross_entropy_with_logits(outputs[:, 0], chances * finds)
    return score_loss + _REFINER_LOCATION_WEIGHT * (chances * errors).mean()


def _cells_to_decode(has_face: Tensor) -> Tensor | slice:
    """A GPU takes every cell, as picking some would make it wait, and vary the shapes."""
    return slice(None) if has_face.is_cuda else has_face.nonzero()[:, 0]


def _landmark_errors(points: Tensor, faces: Tensor) -> Tensor:
    """Return each face's weighted L1 error over the points that it has, in its own size."""
    true_points = faces[:, POINTS]
    distances = (points.flatten(1) - true_points.nan_to_num()).abs() * true_points.isfinite()
    sizes = ((faces[:, 2] - faces[:, 0]) * (faces[:, 3] - faces[:, 1])).sqrt()
    return _LANDMARK_WEIGHT * distances.sum(dim=1) / sizes.clamp(min=_SHARP_FACE_SIZE)
