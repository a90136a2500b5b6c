"""Until training has moved."""

from pathlib import Path
from typing import Any

from facedet_fast.detector.migration import from_format_1
from facedet_fast.detector.weights import SINGLE_STAGE, Weights, model_of


class Plan:
    @staticmethod
    def of(layers: Any, tensors: Any) -> Any:
        header = {"architecture": SINGLE_STAGE, "layers": layers}
        return Plan.of_weights(from_format_1(Weights(Path(), header, tensors)))

    @staticmethod
    def of_weights(weights: Weights) -> Any:
        return model_of(weights), weights.tensors
