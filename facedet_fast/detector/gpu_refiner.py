"""A model's refiner on a GPU, whose crops are cut from the bytes that are already there."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from facedet_fast import _core
from facedet_fast.detections import Detections
from facedet_fast.detector.model import Refiner
from facedet_fast.detector.refining import RefinerDecoder, refiner_plan
from facedet_fast.graph.gpu import GpuNetwork, Workspace
from facedet_fast.kernels.graph import CudaGraphRunner
from facedet_fast.kernels.pixels import Pixels
from facedet_fast.kernels.regions import bind_cut

# The crops in a pass. Each number has its own graph and tiles, so there are few.
CAPACITIES = 16, 64, 256, 1024

Cut = Callable[[Tensor, Tensor], None]


class _Pass(NamedTuple):
    crops: Tensor
    run: CudaGraphRunner
    outputs: Tensor


class GpuRefiner:
    """For one thread at a time, as its passes share their memory."""

    def __init__(
        self,
        refiner: Refiner,
        outputs: tuple[str, ...],
        tensors: Mapping[str, np.ndarray],
        dtype: torch.dtype,
        device: torch.device,
    ) -> None:
        self._refiner, self._decoder = refiner, RefinerDecoder(refiner, outputs)
        self._network = GpuNetwork(refiner_plan(refiner, tensors), dtype, device)
        self._workspace = Workspace(device)
        self._passes: dict[int, _Pass] = {}

    def cut_from(self, pixels: Pixels) -> Cut:
        """Return what a call needs to read that batch."""
        return bind_cut(pixels, self._refiner.side)

    def __call__(
        self,
        cut: Cut,
        candidates: Detections,
        counts: list[int],
        size: tuple[int, int],
        threshold: float,
    ) -> tuple[Detections, list[int]]:
        """As `RefinerDecoder`. It waits for the GPU."""
        if len(candidates) == 0:
            return candidates, counts
        regions = _core.regions_around(candidates.boxes, self._refiner.zoom)
        images = np.arange(len(counts), dtype=np.int32).repeat(counts)
        table, most = np.column_stack([regions, images]), CAPACITIES[-1]
        parts = [self._outputs(cut, table[at : at + most]) for at in range(0, len(table), most)]
        return self._decoder(candidates, counts, regions, np.concatenate(parts), size, threshold)

    def _outputs(self, cut: Cut, table: np.ndarray) -> np.ndarray:
        capacity = next(one for one in CAPACITIES if one >= len(table))
        if capacity not in self._passes:
            self._passes[capacity] = self._new_pass(capacity)
        crops, run, outputs = self._passes[capacity]
        cut(crops, torch.from_numpy(table).to(crops.device, non_blocking=True))
        run()
        return outputs[: len(table)].to("cpu", copy=True).numpy()

    def _new_pass(self, capacity: int) -> _Pass:
        side, workspace = self._refiner.side, self._workspace
        crops = workspace.take("crops", (capacity, 3, side, side), torch.uint8)
        forward = self._network.new_pass(Pixels(crops), [self._refiner.level], workspace)
        return _Pass(crops, CudaGraphRunner(forward.run, workspace.device), forward.outputs[0])
