"""The single-stage detector in naive PyTorch: what the kernels must equal, and what is exported."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from facedet_fast import _core, reference
from facedet_fast.detector import head
from facedet_fast.detector.model import SingleStageModel
from facedet_fast.detector.pyramid import pyramid_for
from facedet_fast.detector.refiner_network import frames_of, refined_boxes
from facedet_fast.detector.single_stage import SingleStageNetwork
from facedet_fast.graph import Level
from facedet_fast.graph.resampling import WEIGHT_SUM, resampling_taps
from facedet_fast.reference.regions import cut_regions, regions_around

Nms = Callable[..., Tensor]  # as `fast_nms`

_HIGHEST_SCORE = 1 - 2**-23  # a float32 score can be 1, which has no logit


class ReferenceDetector(nn.Module):
    """uint8 RGB [H,W,3] -> boxes [K,4], scores [K] and the heads' extra outputs, by name.

    Args:
        network: in eval mode.
        threshold: as for `Detector`.
        step: the factor by which the image is first reduced.
        nms: by default, a loop in Python.

    Example:
        >>> from facedet_fast.detector.networks import load_network
        >>> black = torch.zeros(48, 64, 3, dtype=torch.uint8)
        >>> list(ReferenceDetector(load_network(), 0.5)(black))
        ['boxes', 'scores', 'landmarks']
    """

    def __init__(
        self,
        network: SingleStageNetwork,
        threshold: float,
        step: float = 1.0,
        nms: Nms = reference.fast_nms,
    ) -> None:
        super().__init__()
        self.network, self.threshold, self.step, self.nms = network, threshold, step, nms

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        model, (height, width, _) = self.network.model, image.shape
        levels, geometry = pyramid_for(model, height, width, self.step)
        pixels, heads = image.float().permute(2, 0, 1), []
        for level in levels:
            pixels = resample(pixels, level)
            heads += [cells[0].permute(1, 2, 0) for cells in self.network(pixels[None])]
        size, threshold = (width, height), self.threshold
        lowest = model.candidate_threshold(threshold)
        found = find_faces(model, heads, geometry, size, lowest, self.nms)
        if not model.refiner:
            return found
        boxes, scores, *extras = found.values()
        candidates = torch.cat([boxes, scores[:, None], *(one.flatten(1) for one in extras)], 1)
        # One more, as an exported convolution may not be given an empty batch.
        regions = regions_around(torch.cat([boxes, boxes.new_zeros(1, 4)]), model.refiner.zoom)
        assert self.network.refiner
        (cells,) = self.network.refiner(cut_regions(image, regions, model.refiner.side))
        cells, regions = cells[:-1, :, 0, 0], regions[:-1]
        return refine_faces(model, candidates, regions, cells, size, threshold, self.nms)


def resample(pixels: Tensor, level: Level) -> Tensor:
    """Return whole-numbered floats [3,H,W] at the size of `level`."""
    if level.step == 1:
        return pixels
    for axis, outputs in (1, level.rows), (2, level.columns):
        taps = resampling_taps(outputs, level.step, pixels.shape[axis])
        sources, weights = (torch.tensor(part, device=pixels.device) for part in taps)
        under = pixels.index_select(axis, sources.flatten()).unflatten(axis, sources.shape)
        shares = weights.float() / WEIGHT_SUM
        pixels = ((under * (shares[..., None] if axis == 1 else shares)).sum(axis) + 0.5).floor()
    return pixels


def find_faces(
    model: SingleStageModel,
    heads: Sequence[Tensor],
    geometry: Sequence[_core.HeadGeometry],
    size: tuple[int, int],
    threshold: float,
    nms: Nms = reference.fast_nms,
) -> dict[str, Tensor]:
    """Return the faces in `heads` [rows,columns,channels], in an image of that width and height."""
    decoded = [decode_cells(model, *one, size) for one in zip(heads, geometry, strict=True)]
    values, places, sound = (torch.cat(parts) for parts in zip(*decoded, strict=True))
    chosen = (sound & (values[:, 4] > head.VOTER_SHARE * threshold)).nonzero()[:, 0]
    values, places = values[chosen], places[chosen]
    boxes, scores = values[:, :4], values[:, 4]
    leaders = nms(boxes, scores, head.SAME_FACE_IOU, score_threshold=threshold)
    means = vote(values, places, leaders)
    return _by_name(model, means[:, :4], scores[leaders], means[:, head.BASIC_CHANNELS :])


def refine_faces(
    model: SingleStageModel,
    candidates: Tensor,
    regions: Tensor,
    cells: Tensor,
    size: tuple[int, int],
    threshold: float,
    nms: Nms = reference.fast_nms,
) -> dict[str, Tensor]:
    """Return the faces made of `candidates`, whose `regions` gave the refiner's `cells`.

    A candidate is a row: its box, its score and its extra channels.
    """
    boxes, scores, extras = blend(model, candidates, regions, cells, size)
    sound = ((boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])).nonzero()[:, 0]
    kept = sound[nms(boxes[sound], scores[sound], head.SAME_FACE_IOU, score_threshold=threshold)]
    return _by_name(model, boxes[kept], scores[kept], extras[kept])


def blend(
    model: SingleStageModel,
    candidates: Tensor,
    regions: Tensor,
    cells: Tensor,
    size: tuple[int, int],
) -> tuple[Tensor, Tensor, Tensor]:
    """Return each candidate's box, score and extra channels after the refiner."""
    refiner = model.refiner
    assert refiner is not None  # torch.compile 2.11 cannot take its truth value
    boxes, scores, extras = (
        candidates[:, :4],
        candidates[:, 4],
        candidates[:, head.BASIC_CHANNELS :],
    )
    shares = (refiner.small_face / (boxes[:, 3:] - boxes[:, 1:2])).clamp(
        refiner.least_extra_share, 1.0
    )
    extras = extras.lerp(_decode_extras(model, cells, *frames_of(regions)), shares)
    logits = scores.clamp(max=_HIGHEST_SCORE).logit().lerp(cells[:, 0], refiner.logit_share)
    blended = (refiner.calibration.gain * logits + refiner.calibration.shift).sigmoid()
    scores = blended.minimum(scores / refiner.candidate_share)
    boxes = boxes.lerp(refined_boxes(cells, regions), refiner.box_share)
    boxes = boxes.clamp(min=0).minimum(boxes.new_tensor(size * 2))
    return boxes, scores, extras


def _by_name(
    model: SingleStageModel, boxes: Tensor, scores: Tensor, extras: Tensor
) -> dict[str, Tensor]:
    faces = {"boxes": boxes, "scores": scores}
    for name, columns in head.extra_columns(model.outputs).items():
        faces[name] = extras[:, columns].reshape(-1, *head.EXTRA_OUTPUTS[name].shape)
    return faces


def decode_cells(
    model: SingleStageModel, cells: Tensor, geometry: _core.HeadGeometry, size: tuple[int, int]
) -> tuple[Tensor, Tensor, Tensor]:
    """Decode every cell of a head [...,rows,columns,channels].

    Returns:
        Its box, score and extra channels [...,cells,channels]; its row, and the head's stride and
        centre [cells,3]; and whether the head answers for such a box [...,cells].
    """
    rows, columns = cells.shape[-3:-1]
    cells, stride = cells.flatten(-3, -2), geometry.stride
    counted = torch.arange(rows * columns, device=cells.device)
    row, column = (counted // columns).float(), (counted % columns).float()
    centres = geometry.centre + (torch.stack([column, row], -1) + cells[..., 1:3]) * stride
    sides = head.BOX_STRIDES * stride * cells[..., 3:5].exp()
    near = (centres - sides / 2).clamp(min=0)
    far = torch.stack([(centres + sides / 2)[..., n].clamp(max=size[n]) for n in (0, 1)], -1)
    scores = (model.calibration.gain * cells[..., :1] + model.calibration.shift).sigmoid()
    extras = _decode_extras(model, cells, centres, sides)
    height, has_extent = sides[..., 1], far > near
    sound = (height >= geometry.lowest) & (height <= geometry.highest)
    places = [row, torch.full_like(row, stride), torch.full_like(row, geometry.centre)]
    return (
        torch.cat([near, far, scores, extras], -1),
        torch.stack(places, -1),
        sound & has_extent[..., 0] & has_extent[..., 1],
    )


def _decode_extras(
    model: SingleStageModel, cells: Tensor, centres: Tensor, sides: Tensor
) -> Tensor:
    """An extra channel is `origin + value * unit`, along x, along y or neither."""
    axes = _axes_of(model.outputs)
    origins = torch.cat([centres, torch.zeros_like(cells[..., :1])], -1)[..., axes]
    units = torch.cat([sides, torch.ones_like(cells[..., :1])], -1)[..., axes]
    return origins + cells[..., head.BASIC_CHANNELS :] * units


@torch.compiler.assume_constant_result  # torch.compile cannot trace the compiled enumeration
def _axes_of(outputs: tuple[str, ...]) -> list[int]:
    kinds = [_core.Decoding.BOX_X, _core.Decoding.BOX_Y, _core.Decoding.PLAIN]
    return [kinds.index(decoding) for decoding in head.decodings_of(outputs).values()]


def vote(values: Tensor, places: Tensor, leaders: Tensor) -> Tensor:
    """Return the mean of the `values` of each leader's voters, weighted by their scores."""
    boxes, scores = values[:, :4], values[:, 4]
    own_boxes, own_scores = boxes[leaders], scores[leaders]
    row, stride, centre = places[:, 0], places[:, 1], places[:, 2]
    # A voter's cell is within a row of the leader's box.
    top, bottom = (((own_boxes[:, n, None] - centre) / stride + 1).int().float() for n in (1, 3))
    votes = (row >= top - 1) & (row <= bottom)
    votes = votes & (reference.box_iou(own_boxes, boxes) > head.VOTING_IOU)
    votes = votes & (scores > head.VOTER_SHARE * own_scores[:, None])
    is_leader = leaders[:, None] == torch.arange(scores.shape[0], device=scores.device)
    weights = (votes | is_leader).float() * scores
    return (weights / weights.sum(1, keepdim=True)) @ values
