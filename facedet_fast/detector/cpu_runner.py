"""A single-stage model on the CPU, from pixels to faces."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from facedet_fast import _core
from facedet_fast.detections import Detections
from facedet_fast.detector.head import Decoder
from facedet_fast.detector.model import SingleStageModel
from facedet_fast.detector.pyramid import pyramid_for
from facedet_fast.detector.refining import RefinerDecoder, refiner_plan
from facedet_fast.detector.workers import kernel_threads
from facedet_fast.graph.cpu import CpuNetwork, Precision, native_levels
from facedet_fast.graph.folding import fold
from facedet_fast.images import ImageSource, load_pixels


class CpuRunner:
    """A `Runner` for the instruction set that is active when it is made."""

    def __init__(
        self,
        model: SingleStageModel,
        tensors: Mapping[str, np.ndarray],
        precision: Precision,
    ) -> None:
        self._model = model
        self._decoder = Decoder(model.outputs, model.calibration)
        self.network = CpuNetwork(fold(model.graph, tensors), precision)
        self.precision = self.network.precision
        if model.refiner:
            plan = refiner_plan(model.refiner, tensors)
            same = "float32" if self.precision == "float32" else precision
            self._refiner_network = CpuNetwork(plan, same)
            self._refiner_decoder = RefinerDecoder(model.refiner, model.outputs)

    def start(
        self, image: ImageSource, bgr: bool, step_for: Callable[[int, int], float], threshold: float
    ) -> Detections:
        pixels = load_pixels(image, bgr=bgr)
        return self.find_faces(pixels, step_for(*pixels.shape[:2]), threshold, kernel_threads())

    def finish(self, started: Iterable[Detections]) -> Iterable[Detections]:
        return started

    def find_faces(
        self, pixels: np.ndarray, step: float, threshold: float, threads: int
    ) -> Detections:
        """Return the faces in uint8 `pixels` [H,W,3], first reduced by `step`."""
        lowest = self._model.candidate_threshold(threshold)
        candidates = self.first_stage(pixels, step, lowest, threads)
        return self.refine(pixels, candidates, threshold, threads)

    def refine(
        self, pixels: np.ndarray, candidates: Detections, threshold: float, threads: int
    ) -> Detections:
        """Return the faces that the model's refiner, if it has one, makes of `candidates`."""
        refiner, (rows, columns, _) = self._model.refiner, pixels.shape
        if not refiner or len(candidates) == 0:
            return candidates
        regions = _core.regions_around(candidates.boxes, refiner.zoom)
        outputs = self._refiner_network.region_outputs(pixels, regions, refiner.level, threads)
        counts, size = [len(regions)], (columns, rows)
        return self._refiner_decoder(candidates, counts, regions, outputs, size, threshold)[0]

    def first_stage(
        self, pixels: np.ndarray, step: float, threshold: float, threads: int
    ) -> Detections:
        """As `find_faces`, without the refiner."""
        network, (rows, columns, _) = self.network, pixels.shape
        levels, geometry = pyramid_for(self._model, rows, columns, step)
        sized = native_levels(network.graph, levels)
        found = self._decoder.native.detect(
            network.native, pixels, sized, geometry, threshold, network.band_pixels, threads
        )
        return self._decoder.detections(*found)
