"""A single-stage model on the CPU: one native call from pixels to faces."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from facedet_fast.detections import Detections
from facedet_fast.detector.head import Decoder
from facedet_fast.detector.model import SingleStageModel
from facedet_fast.detector.pyramid import pyramid_for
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
        network, (rows, columns, _) = self.network, pixels.shape
        levels, geometry = pyramid_for(self._model, rows, columns, step)
        sized = native_levels(network.graph, levels)
        found = self._decoder.native.detect(
            network.native, pixels, sized, geometry, threshold, network.band_pixels, threads
        )
        return self._decoder.detections(*found)
