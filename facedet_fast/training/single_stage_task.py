"""What the single-stage network learns from, and how it is judged."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from torch import Tensor

from facedet_fast.detections import Detections
from facedet_fast.detector.cpu_runner import CpuRunner
from facedet_fast.detector.layers import FACE_HEIGHTS, Grid
from facedet_fast.detector.plan import Plan
from facedet_fast.detector.single_stage import SingleStageNetwork
from facedet_fast.evaluation import AP_THRESHOLD, ap_by_height
from facedet_fast.training.export import Export, export_single_stage
from facedet_fast.training.losses import head_loss
from facedet_fast.training.mosaics import SIDES, Mosaic, Mosaics, Spot
from facedet_fast.training.scenes import Scene, as_rgb
from facedet_fast.training.targets import BACKGROUND, POSITIVE, assign_cells

_MINED_POOL = 20_000
# A score of about 0.27.
_HARD_LOGIT = -1.0
# Small faces are the many, but a missed large one is what users see.
_HEAD_WEIGHTS = {8: 0.6, 16: 1.0}


class SingleStageTask:
    """Teaches with mosaics, and returns to the places where the network saw a false face."""

    metric = "AP"

    def __init__(
        self,
        network: SingleStageNetwork,
        training: Sequence[Scene],
        validation: Sequence[Scene],
        batch_size: int = 16,
    ) -> None:
        self.network = network
        self._mosaics = Mosaics(training)
        self._validation = validation
        self._batch_size = batch_size
        self._mined: deque[Spot] = deque(maxlen=_MINED_POOL)

    def batches(
        self, rng: np.random.Generator, steps: int
    ) -> Iterator[tuple[Tensor, list[Mosaic]]]:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            for _ in range(steps):
                draw = partial(self._mosaics.draw, side=int(rng.choice(SIDES)), mined=self._mined)
                mosaics = list(pool.map(draw, rng.spawn(self._batch_size)))
                yield pixels_of(mosaics), mosaics

    def loss(self, outputs: list[Tensor], mosaics: list[Mosaic]) -> Tensor:
        total, positives = outputs[0].new_zeros((), dtype=torch.float32), 0.0
        for name, output in zip(self.network.heads, outputs, strict=True):
            grid = self.network.grids[name]
            roles = np.zeros((len(mosaics), *output.shape[2:]), np.uint8)
            boxes = np.empty((*roles.shape, 4), np.float32)
            for nth, mosaic in enumerate(mosaics):
                heights = FACE_HEIGHTS[grid.stride]
                assign_cells(
                    roles[nth], boxes[nth], mosaic.faces, grid.stride, grid.centre, heights
                )
            cell_roles, cell_boxes = (torch.from_numpy(a).to(output.device) for a in (roles, boxes))
            loss = head_loss(output, cell_roles, cell_boxes, grid)
            total = total + _HEAD_WEIGHTS[grid.stride] * loss
            positives += _HEAD_WEIGHTS[grid.stride] * np.count_nonzero(roles == POSITIVE)
            logits = output[:, 0].detach().float().cpu().numpy()
            self._mine(mosaics, (logits > _HARD_LOGIT) & (roles == BACKGROUND), grid)
        return total / max(positives, len(mosaics))

    def validate(self) -> float:
        """Return the mean AP for faces from 50, 30 and 10 pixels high, as the detector runs."""
        header, tensors = self.export()
        runner = CpuRunner(Plan.of(header["layers"], tensors), "auto")
        found = [
            Detections(*runner.detect(scene.pixels, 1.0, AP_THRESHOLD, torch.get_num_threads()))
            for scene in self._validation
        ]
        levels = ap_by_height([scene.photograph for scene in self._validation], found)
        return float(np.nanmean(levels))

    def sheet(self, rng: np.random.Generator, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
        mosaics = [self._mosaics.draw(rng, SIDES[0]) for _ in range(count)]
        return [(as_rgb(one.words), one.faces[one.faces[:, 4] == 0, :4]) for one in mosaics]

    def export(self) -> Export:
        rng = np.random.default_rng(0)
        batches = (pixels_of([self._mosaics.draw(rng, side) for _ in range(6)]) for side in SIDES)
        return export_single_stage(self.network, batches)

    def state(self) -> dict[str, Tensor]:
        return {"mined": torch.tensor(self._mined, dtype=torch.float64)}

    def restore(self, state: dict[str, Tensor]) -> None:
        self._mined.extend(Spot(int(scene), *rest) for scene, *rest in state["mined"].tolist())

    def _mine(self, mosaics: list[Mosaic], false_cells: np.ndarray, grid: Grid) -> None:
        """Keep one false face from each tile.

        Not from a mined tile, or a face that the labels lack would stay in the pool for ever.
        """
        taken = set()
        for nth, row, column in np.argwhere(false_cells).tolist():
            x, y = grid.centre + column * grid.stride, grid.centre + row * grid.stride
            for (left, top, right, bottom), spot, affine, mined in mosaics[nth].tiles:
                if left <= x < right and top <= y < bottom and not mined and spot not in taken:
                    taken.add(spot)
                    scene_x, scene_y = (affine @ (x - left, y - top, 1)).tolist()
                    self._mined.append(Spot(spot.scene, scene_x, scene_y, spot.step))


def pixels_of(mosaics: Sequence[Mosaic]) -> Tensor:
    """Return the mosaics as uint8 [B,3,H,W], with adjacent channels."""
    return torch.from_numpy(as_rgb(np.stack([one.words for one in mosaics]))).permute(0, 3, 1, 2)
