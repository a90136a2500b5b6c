"""The refiner's compiled steps before and after its network, for the CPU and the GPU alike."""

from collections.abc import Mapping

import numpy as np

from facedet_fast import _core
from facedet_fast.detections import Detections
from facedet_fast.detector.head import Decoder
from facedet_fast.detector.model import REFINER_PREFIX, Refiner
from facedet_fast.graph.folding import Plan, fold


def refiner_plan(refiner: Refiner, tensors: Mapping[str, np.ndarray]) -> Plan:
    """Return the plan of the refiner's network, from all the tensors of a weights file."""
    return fold(refiner.graph, tensors, REFINER_PREFIX)


class RefinerDecoder:
    """Turns candidates and the refiner's outputs for them into faces."""

    def __init__(self, refiner: Refiner, outputs: tuple[str, ...]) -> None:
        self._decoder = Decoder(outputs, refiner.calibration)
        self._blend = _core.Blend(
            logit_share=refiner.logit_share,
            box_share=refiner.box_share,
            candidate_share=refiner.candidate_share,
            small_face=refiner.small_face,
            least_extra_share=refiner.least_extra_share,
        )

    def __call__(
        self,
        candidates: Detections,
        counts: list[int],
        regions: np.ndarray,
        outputs: np.ndarray,
        size: tuple[int, int],
        threshold: float,
    ) -> tuple[Detections, list[int]]:
        """Return the faces of one image after another and their counts, as the candidates come.

        Args:
            regions: int32 [K,4], which the network saw.
            outputs: [K,1,1,channels].
            size: the images' width and height.
        """
        extras = self._decoder.extras_of(candidates)
        given = candidates.boxes, candidates.scores, extras, regions, outputs[:, 0, 0], counts
        faces, counts = self._decoder.native.refine(*given, self._blend, *size, threshold)
        return self._decoder.detections(*faces), counts
