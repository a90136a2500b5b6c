"""What the single-stage network learns from, and how it is judged."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from facedet_fast.detections import Detections
from facedet_fast.detector.cpu_runner import CpuRunner
from facedet_fast.detector.model import SingleStageModel
from facedet_fast.detector.single_stage import SingleStageNetwork
from facedet_fast.evaluation import AP_THRESHOLD, ap_by_height, landmark_errors
from facedet_fast.graph import Grid
from facedet_fast.training.calibration import USUAL_CALIBRATION, calibrate
from facedet_fast.training.faces import BOX, CHANCE, POINTS
from facedet_fast.training.loop import Sample, Trained
from facedet_fast.training.losses import head_loss
from facedet_fast.training.mosaics import SIDES, Mosaic, Mosaics
from facedet_fast.training.scenes import Scene, as_rgb
from facedet_fast.training.spots import Spot
from facedet_fast.training.targets import BACKGROUND, POSITIVE, assign_cells
from facedet_fast.training.working_set import WorkingSet

_MINED_POOL = 20_000
# A score of about 0.27, before calibration.
_HARD_LOGIT = -1.0
# Small faces are the many, but a missed large one is what users see.
_FINEST_HEAD_WEIGHT = 0.6
# Of each side, to find the activations' ranges for int8.
_RANGE_MOSAICS = 6


class SingleStageTask:
    """Teaches with mosaics, and returns to the places where the network saw a false face."""

    def __init__(
        self,
        network: SingleStageNetwork,
        training: WorkingSet,
        validation: Sequence[Scene],
        batch_size: int = 16,
    ) -> None:
        self.model, self.network = network.model, network
        self._working_set, self._validation = training, validation
        self._mosaics = Mosaics(training)
        self._batch_size = batch_size
        self._mined: deque[Spot] = deque(maxlen=_MINED_POOL)

    def batches(
        self, rng: np.random.Generator, steps: range
    ) -> Iterator[tuple[Tensor, list[Mosaic]]]:
        draw = partial(self._mosaics.draw, mined=self._mined)
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            each = pool.map if torch.get_num_threads() > 1 else map
            for step in steps:
                self._move_to(step)
                side = SIDES[rng.integers(len(SIDES))]
                words = np.empty((self._batch_size, side, side), np.uint32)
                mosaics = list(each(draw, rng.spawn(self._batch_size), words))
                yield as_batch(words), mosaics

    def _move_to(self, step: int) -> None:
        """Take up the scenes of that step, and forget the mined spots of the others."""
        if self._working_set.move_to(step):
            self._mosaics.spots.refresh()
            kept = [spot for spot in self._mined if self._working_set.resident[spot.scene]]
            self._mined.clear()
            self._mined.extend(kept)

    def loss(self, outputs: list[Tensor], mosaics: list[Mosaic]) -> Tensor:
        faces = np.concatenate([mosaic.faces for mosaic in mosaics])
        grids = [self.network.grids[head.name] for head in self.model.heads]
        finest_stride = min(grid.stride for grid in grids)
        total, positives = outputs[0].new_zeros((), dtype=torch.float32), 0.0
        for head, grid, output in zip(self.model.heads, grids, outputs, strict=True):
            is_finest = grid.stride == finest_stride
            roles, owners = _assign(mosaics, output.shape[2:], grid, head.face_heights, is_finest)
            targets = (torch.from_numpy(part).to(output.device) for part in (roles, owners, faces))
            weight = _FINEST_HEAD_WEIGHT if is_finest else 1.0
            total = total + weight * head_loss(output, self.model, grid, *targets)
            positives += weight * float(faces[owners[roles == POSITIVE], CHANCE].sum())
            logits = output[:, 0].detach().float().cpu().numpy()
            self._mine(mosaics, (logits > _HARD_LOGIT) & (roles == BACKGROUND), grid)
        return total / max(positives, len(mosaics))

    def validate(self) -> Trained:
        """Fit the calibration and the threshold, then measure as the detector runs.

        The merit is the mean AP for faces from 50, 30 and 10 pixels high, less the median landmark
        error if there is one.
        """
        rng = np.random.default_rng(0)
        batches = (as_batch(self._plain_draw(rng, _RANGE_MOSAICS, side)[0]) for side in SIDES)
        tensors = self.network.export(batch[:, :3] for batch in batches)
        photographs = [scene.photograph for scene in self._validation]
        model = replace(self.model, calibration=USUAL_CALIBRATION)
        calibration, threshold = calibrate(photographs, self._detect_held_out(model, tensors))
        model = replace(model, calibration=calibration, threshold=threshold)
        found = self._detect_held_out(model, tensors)
        levels = [ap for ap in ap_by_height(photographs, found) if not np.isnan(ap)]
        merit = float(np.mean(levels)) if levels else 0.0
        summary = f"AP {merit:.3f}" if levels else "photographs have no face to measure"
        if "landmarks" in self.model.outputs and len(errors := landmark_errors(photographs, found)):
            merit -= float(np.median(errors))
            summary += f", landmark error {np.median(errors):.3f}"
        return Trained(model, tensors, merit, summary)

    def sheet(self, rng: np.random.Generator, count: int) -> list[Sample]:
        words, mosaics = self._plain_draw(rng, count, SIDES[0])
        shown = [mosaic.faces[mosaic.faces[:, CHANCE] > 0] for mosaic in mosaics]
        return [
            (pixels, faces[:, BOX], faces[:, POINTS].reshape(-1, 5, 2))
            for pixels, faces in zip(as_rgb(words), shown, strict=True)
        ]

    def state(self) -> dict[str, Tensor]:
        return {"mined": torch.tensor(self._mined, dtype=torch.float64)}

    def restore(self, state: dict[str, Tensor]) -> None:
        spots = (Spot(int(scene), *rest) for scene, *rest in state["mined"].tolist())
        self._mined.extend(spot for spot in spots if self._working_set.resident[spot.scene])

    def _detect_held_out(
        self, model: SingleStageModel, tensors: dict[str, np.ndarray]
    ) -> list[Detections]:
        runner, threads = CpuRunner(model, tensors, "auto"), torch.get_num_threads()
        return [
            runner.find_faces(one.pixels, 1.0, AP_THRESHOLD, threads) for one in self._validation
        ]

    def _plain_draw(
        self, rng: np.random.Generator, count: int, side: int
    ) -> tuple[np.ndarray, list[Mosaic]]:
        """Return mosaics without mined tiles, after their words."""
        words = np.empty((count, side, side), np.uint32)
        return words, [self._mosaics.draw(rng, one) for one in words]

    def _mine(self, mosaics: list[Mosaic], false_cells: np.ndarray, grid: Grid) -> None:
        """Keep one false face from each tile.

        Not from a mined tile, or a face that the labels lack would stay in the pool for ever.
        """
        taken, scenes = set(), self._working_set.scenes
        for nth, row, column in np.argwhere(false_cells).tolist():
            x, y = grid.centre + column * grid.stride, grid.centre + row * grid.stride
            for (left, top, right, bottom), spot, affine, mined in mosaics[nth].tiles:
                if not (left <= x < right and top <= y < bottom) or mined or spot in taken:
                    continue
                taken.add(spot)
                if scenes[spot.scene].is_fully_labelled:
                    scene_x, scene_y = (affine @ (x - left, y - top, 1)).tolist()
                    self._mined.append(Spot(spot.scene, scene_x, scene_y, spot.step))


def as_batch(words: np.ndarray) -> Tensor:
    """Return a view of RGBX words [B,H,W] as bytes [B,4,H,W]."""
    return torch.from_numpy(words[..., None].view(np.uint8)).permute(0, 3, 1, 2)


def _assign(
    mosaics: list[Mosaic],
    size: Sequence[int],
    grid: Grid,
    face_heights: tuple[float, float],
    is_finest: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's role, and its face's row among those of all the mosaics."""
    roles = np.zeros((len(mosaics), *size), np.uint8)
    owners, first_face = np.zeros(roles.shape, np.int64), 0
    for nth, (faces, _) in enumerate(mosaics):
        assign_cells(
            roles[nth], owners[nth], faces, grid.stride, grid.centre, face_heights, is_finest
        )
        owners[nth] += first_face
        first_face += len(faces)
    return roles, owners
