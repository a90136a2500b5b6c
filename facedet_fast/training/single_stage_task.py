"""What the single-stage network learns from, and how it is judged."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from facedet_fast.detector.head import Calibration
from facedet_fast.detector.model import SingleStageModel
from facedet_fast.detector.single_stage import SingleStageNetwork
from facedet_fast.training.calibration import USUAL_CALIBRATION
from facedet_fast.training.faces import BOX, CHANCE, COLUMNS, POINTS
from facedet_fast.training.losses import head_loss
from facedet_fast.training.mined_spots import MinedSpots
from facedet_fast.training.mosaics import SIDES, Mosaics, Shown
from facedet_fast.training.prefetching import prefetched
from facedet_fast.training.scenes import Scene, as_rgb
from facedet_fast.training.targets import BACKGROUND, POSITIVE, assign_batch
from facedet_fast.training.task import Sample, Trained
from facedet_fast.training.validation import validated
from facedet_fast.training.working_set import WorkingSet

BATCH_SIZE = 16
_USUAL_MOST_FACES = 128  # of a mosaic, on average over a batch
# A score of about 0.27, before calibration.
_HARD_LOGIT = -1.0
# Small faces are the many, but a missed large one is what users see.
_FINEST_HEAD_WEIGHT = 0.6
# Of each side, to find the activations' ranges for int8.
_RANGE_MOSAICS = 6
_THUMBNAIL_SIDE = 64


class SingleStageTask:
    """Teaches with mosaics, and returns to the places where the network saw a false face."""

    def __init__(
        self,
        network: SingleStageNetwork,
        training: WorkingSet,
        validation: Sequence[Scene],
        batch_size: int = BATCH_SIZE,
    ) -> None:
        self.model, self.network = network.model, network
        self._working_set, self._validation = training, validation
        self._mosaics, self._mined = Mosaics(training), MinedSpots(training)
        self._batch_size = batch_size
        self._device = next(network.parameters()).device
        self._grids = [network.grids[head.name] for head in self.model.heads]
        finest_stride = min(grid.stride for grid in self._grids)
        self._is_finest = [grid.stride == finest_stride for grid in self._grids]

    def batches(self, rng: np.random.Generator, steps: range) -> Iterator[Sequence[Tensor]]:
        for stay in self._working_set.stays(steps):
            if self._working_set.move_to(stay.start):
                self._mosaics.refresh()
                self._mined.keep_resident(self._mined.spots)
            jobs = (partial(self._batch, rng.spawn(1)[0], self._mined.spots) for _ in stay)
            yield from prefetched(jobs, self._device)

    def targets_of(self, shown: Shown, side: int) -> list[Tensor]:
        """Return the tiles, the faces, and each head's roles and owners, for mosaics of `side`."""
        # Few lengths, as a step is recorded for each. An owner may be the row after the last face.
        rows = max(len(shown.faces), _USUAL_MOST_FACES * len(shown.tiles))
        faces = np.zeros((2 ** rows.bit_length(), COLUMNS), np.float32)
        faces[: len(shown.faces)] = shown.faces
        arrays, sides = [shown.tiles, faces], self.model.graph.sides(side)
        for head, grid, is_finest in zip(
            self.model.heads, self._grids, self._is_finest, strict=True
        ):
            cells = (sides[head.name],) * 2, grid.stride, grid.centre
            arrays += assign_batch(faces, shown.face_starts, *cells, head.face_heights, is_finest)
        return [torch.from_numpy(array) for array in arrays]

    def loss(self, outputs: list[Tensor], targets: Sequence[Tensor]) -> Tensor:
        faces, totals, positives = targets[1], [], []
        for nth, (roles, owners) in enumerate(_by_head(targets)):
            weight = _FINEST_HEAD_WEIGHT if self._is_finest[nth] else 1.0
            grid = self._grids[nth]
            totals.append(weight * head_loss(outputs[nth], self.model, grid, roles, owners, faces))
            positives.append(weight * (faces[:, CHANCE][owners] * (roles == POSITIVE)).sum())
        return torch.stack(totals).sum() / torch.stack(positives).sum().clamp(min=len(outputs[0]))

    def review(self, outputs: list[Tensor], targets: Sequence[Tensor]) -> None:
        mosaics, points = [], []
        for output, grid, (roles, _) in zip(outputs, self._grids, _by_head(targets), strict=True):
            is_false = (output[:, 0] > _HARD_LOGIT) & (roles == BACKGROUND)
            cells = is_false.nonzero().cpu().numpy()
            mosaics.append(cells[:, 0])
            points.append(grid.centre + cells[:, [2, 1]] * grid.stride)
        self._mined.add(targets[0].cpu().numpy(), np.concatenate(mosaics), np.concatenate(points))

    def validate(self) -> Trained:
        rng = np.random.default_rng(0)
        batches = (as_batch(self._plain_draw(rng, _RANGE_MOSAICS, side)[0]) for side in SIDES)
        tensors = self.network.export(batch[:, :3] for batch in batches)

        def model_with(calibration: Calibration) -> SingleStageModel:
            return replace(self.model, calibration=calibration, thumbnail_side=_THUMBNAIL_SIDE)

        return validated(model_with, USUAL_CALIBRATION, tensors, self._validation)

    def sheet(self, rng: np.random.Generator, count: int) -> list[Sample]:
        words, (faces, face_starts, _) = self._plain_draw(rng, count, SIDES[0])
        taught = [some[some[:, CHANCE] > 0] for some in np.split(faces, face_starts[1:-1])]
        return [
            (pixels, faces[:, BOX], faces[:, POINTS].reshape(-1, 5, 2))
            for pixels, faces in zip(as_rgb(words), taught, strict=True)
        ]

    def state(self) -> dict[str, Tensor]:
        return {"mined": torch.tensor(self._mined.spots)}

    def restore(self, state: dict[str, Tensor]) -> None:
        self._mined.keep_resident(state["mined"].numpy().reshape(-1, 4))

    def _batch(self, rng: np.random.Generator, mined: np.ndarray) -> list[Tensor]:
        side = SIDES[rng.integers(len(SIDES))]
        shape, is_for_gpu = (self._batch_size, side, side, 4), self._device.type == "cuda"
        pixels = torch.empty(shape, dtype=torch.uint8, pin_memory=is_for_gpu)
        shown = self._mosaics.draw(rng, pixels.numpy().view(np.uint32)[..., 0], mined)
        return [pixels.permute(0, 3, 1, 2), *self.targets_of(shown, side)]

    def _plain_draw(
        self, rng: np.random.Generator, count: int, side: int
    ) -> tuple[np.ndarray, Shown]:
        """Return the words of mosaics without mined tiles, and what they show."""
        words = np.empty((count, side, side), np.uint32)
        return words, self._mosaics.draw(rng, words)


def as_batch(words: np.ndarray) -> Tensor:
    """Return a view of RGBX words [B,H,W] as bytes [B,4,H,W]."""
    return torch.from_numpy(words[..., None].view(np.uint8)).permute(0, 3, 1, 2)


def _by_head(targets: Sequence[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
    """Return each head's roles and owners."""
    return zip(targets[2::2], targets[3::2], strict=True)
