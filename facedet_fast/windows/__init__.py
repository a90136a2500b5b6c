"""Window geometry, and window classifiers evaluated over whole images."""

from facedet_fast.detections import Detections
from facedet_fast.ops.geometry import output_size
from facedet_fast.windows.detect import sliding_window_detect
from facedet_fast.windows.geometry import (
    multiply_adds,
    parameter_count,
    receptive_field,
    window_count,
)
from facedet_fast.windows.sharing import SharedFeatures, share_features

__all__ = [
    "Detections",
    "SharedFeatures",
    "multiply_adds",
    "output_size",
    "parameter_count",
    "receptive_field",
    "share_features",
    "sliding_window_detect",
    "window_count",
]
