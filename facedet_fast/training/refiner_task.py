"""What a refiner learns from, and how it is judged. Its first stage does not change."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import batched
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from facedet_fast import _core
from facedet_fast.detector.cpu_runner import CpuRunner
from facedet_fast.detector.head import Calibration
from facedet_fast.detector.model import REFINER_PREFIX, SingleStageModel
from facedet_fast.detector.refiner_network import RefinerNetwork
from facedet_fast.ops.iou import match_boxes
from facedet_fast.training.faces import BOX, CHANCE, COLUMNS, POINTS
from facedet_fast.training.losses import refiner_loss
from facedet_fast.training.mined_spots import MinedSpots
from facedet_fast.training.mosaics import SIDES, Mosaics
from facedet_fast.training.scenes import Scene, as_rgb
from facedet_fast.training.task import Sample, Trained
from facedet_fast.training.validation import validated
from facedet_fast.training.working_set import WorkingSet

CROPS_IN_A_BATCH = 256
_BATCHES_AT_ONCE = 16  # not the number of threads, on which no result may depend
_LOWEST_CANDIDATE = 0.003
# A candidate belongs to the face that it overlaps this much, and otherwise is background.
_OWNING_IOU = 0.25
_BACKGROUND = np.array([0, 0, 1, 1, 0, *[np.nan] * 10], np.float32)
# Later tiles return to background that scored above this.
_HARD_SCORE = 0.08
# Of the candidates that the first stage is sure of, which teach least, this share is kept.
_SURE_SCORE, _SURE_SHARE = 0.95, 0.6
# Of a box's edges, in its sides. The first stage is more exact on what it was trained on.
_JITTER = 0.04
# So that a first stage that finds nothing still gives batches.
_RANDOM_BOX_SIDES = 12, 100
# Cross-entropy on candidates already gives nearly calibrated scores.
_USUAL_CALIBRATION = Calibration(1.0, 0.0)
_RANGE_BATCHES = 4


class _Candidates(NamedTuple):
    crops: np.ndarray  # RGBX bytes [K,side,side,4]
    regions: np.ndarray
    faces: np.ndarray  # each one's own, as in faces.py. Background has a chance of 0.


class _FalseFaces(NamedTuple):
    """As `MinedSpots.add` takes them."""

    tiles: np.ndarray
    mosaics: np.ndarray
    points: np.ndarray


class RefinerTask:
    """Teaches with the first stage's candidates in mosaics, which return to its false faces."""

    def __init__(
        self,
        model: SingleStageModel,
        tensors: Mapping[str, np.ndarray],
        network: RefinerNetwork,
        training: WorkingSet,
        validation: Sequence[Scene],
        batch_size: int = CROPS_IN_A_BATCH,
    ) -> None:
        assert model.refiner
        self.model, self.network, self._refiner = model, network, model.refiner
        self._tensors = {k: v for k, v in tensors.items() if not k.startswith(REFINER_PREFIX)}
        self._first_stage = CpuRunner(replace(model, refiner=None), tensors, "auto")
        self._working_set, self._validation = training, validation
        self._mosaics, self._mined = Mosaics(training), MinedSpots(training)
        self._batch_size = batch_size
        self._device = next(network.parameters()).device

    def batches(self, rng: np.random.Generator, steps: range) -> Iterator[Sequence[Tensor]]:
        for stay in self._working_set.stays(steps):
            if self._working_set.move_to(stay.start):
                self._mosaics.refresh()
                self._mined.keep_resident(self._mined.spots)
            for group in batched(stay, _BATCHES_AT_ONCE):
                with ThreadPoolExecutor(torch.get_num_threads()) as pool:
                    made = list(pool.map(self._batch, rng.spawn(len(group))))
                for candidates, false_faces in made:
                    for some in false_faces:
                        self._mined.add(*some)
                    crops, *targets = (torch.from_numpy(a).to(self._device) for a in candidates)
                    yield [crops.permute(0, 3, 1, 2), *targets]

    def loss(self, outputs: list[Tensor], targets: Sequence[Tensor]) -> Tensor:
        return refiner_loss(outputs[0].flatten(1).float(), self.model.outputs, *targets)

    def review(self, outputs: list[Tensor], targets: Sequence[Tensor]) -> None:
        """The first stage chooses what is mined, in `batches`."""

    def validate(self) -> Trained:
        """As for the first stage, with both."""
        rngs = np.random.default_rng(0).spawn(_RANGE_BATCHES)
        crops = (torch.from_numpy(self._batch(rng)[0].crops) for rng in rngs)
        own = self.network.export(some.permute(0, 3, 1, 2)[:, :3] for some in crops)
        tensors = self._tensors | {REFINER_PREFIX + name: value for name, value in own.items()}

        def model_with(calibration: Calibration) -> SingleStageModel:
            return replace(self.model, refiner=replace(self._refiner, calibration=calibration))

        return validated(model_with, _USUAL_CALIBRATION, tensors, self._validation)

    def sheet(self, rng: np.random.Generator, count: int) -> list[Sample]:
        samples = []
        for crop, region, face in zip(*self._batch(rng)[0], strict=True):
            taught = face[None][: int(face[CHANCE] > 0)]
            points = np.concatenate([taught[:, BOX], taught[:, POINTS]], axis=1).reshape(-1, 7, 2)
            points = (points - region[:2]) * len(crop) / (region[2:] - region[:2])
            samples.append((crop[..., :3], points[:, :2].reshape(-1, 4), points[:, 2:]))
        return samples[:count]

    def state(self) -> dict[str, Tensor]:
        return {"mined": torch.tensor(self._mined.spots)}

    def restore(self, state: dict[str, Tensor]) -> None:
        self._mined.keep_resident(state["mined"].numpy().reshape(-1, 4))

    def _batch(self, rng: np.random.Generator) -> tuple[_Candidates, list[_FalseFaces]]:
        parts, false_faces, count = [], [], 0
        while count < self._batch_size:
            candidates, false = self._from_a_mosaic(rng)
            parts.append(candidates)
            false_faces += [false] if len(false.points) else []
            count += len(candidates.crops)
        columns = (np.concatenate(some)[: self._batch_size] for some in zip(*parts, strict=True))
        return _Candidates(*columns), false_faces

    def _from_a_mosaic(self, rng: np.random.Generator) -> tuple[_Candidates, _FalseFaces]:
        side = SIDES[rng.integers(len(SIDES))]
        words = np.empty((1, side, side), np.uint32)
        shown, pixels = self._mosaics.draw(rng, words, self._mined.spots), as_rgb(words[0])
        found = self._first_stage.find_faces(pixels, 1.0, _LOWEST_CANDIDATE, threads=1)
        boxes, scores = found.boxes, found.scores
        if len(found) == 0:
            boxes, scores = _random_box(rng, side), np.zeros(1)

        _, nearest, overlaps = match_boxes(boxes, np.ascontiguousarray(shown.faces[:, BOX]))
        is_owned = overlaps >= _OWNING_IOU
        faces = np.full((len(boxes), COLUMNS), _BACKGROUND)
        faces[is_owned] = shown.faces[nearest[is_owned]]
        false = boxes[~is_owned & (scores > _HARD_SCORE)]
        centres = (false[:, :2] + false[:, 2:]) / 2

        is_kept = (scores < _SURE_SCORE) | (rng.random(len(boxes)) < _SURE_SHARE)
        is_kept &= ~is_owned | (faces[:, CHANCE] > 0)
        boxes, faces = boxes[is_kept], faces[is_kept]
        sides = np.tile(boxes[:, 2:] - boxes[:, :2], 2)
        boxes = boxes + _JITTER * sides * rng.standard_normal(boxes.shape, np.float32)
        regions = _core.regions_around(boxes, self._refiner.zoom)
        return (
            _Candidates(_core.cut_regions(pixels, regions, self._refiner.side), regions, faces),
            _FalseFaces(shown.tiles, np.zeros(len(false), int), centres),
        )


def _random_box(rng: np.random.Generator, room: int) -> np.ndarray:
    side = rng.uniform(*_RANDOM_BOX_SIDES)
    corner = rng.uniform(0, room - side, 2)
    return np.array([[*corner, *(corner + side)]], np.float32)
