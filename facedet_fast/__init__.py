"""A fast face detector, and compiled convolution, IoU and NMS kernels.

Tensors in give tensors out, and NumPy arrays give NumPy arrays without importing torch. The
examples assume `import numpy as np`, `import torch` and `from torch import nn`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from facedet_fast.detections import Detections, Face
from facedet_fast.ops.columns import col2im, im2col
from facedet_fast.ops.conv import conv2d_unfold
from facedet_fast.ops.formats import box_convert
from facedet_fast.ops.iou import (
    box_iou,
    complete_box_iou,
    distance_box_iou,
    generalized_box_iou,
    match_boxes,
)
from facedet_fast.ops.merge import merge_boxes
from facedet_fast.ops.nms import batched_nms, fast_nms, padded_nms, soft_nms
from facedet_fast.ops.runtime import (
    get_instruction_set,
    get_num_threads,
    instruction_sets,
    set_instruction_set,
    set_num_threads,
)

if TYPE_CHECKING:
    from facedet_fast.alignment import align_faces
    from facedet_fast.detector import Detector
    from facedet_fast.inference import optimize_for_inference
    from facedet_fast.ops.modules import Conv2dUnfold, swap_convolutions
    from facedet_fast.windows import share_features, sliding_window_detect

__version__ = "0.3.0"

__all__ = [
    "Conv2dUnfold",
    "Detections",
    "Detector",
    "Face",
    "align_faces",
    "batched_nms",
    "box_convert",
    "box_iou",
    "col2im",
    "complete_box_iou",
    "conv2d_unfold",
    "distance_box_iou",
    "fast_nms",
    "generalized_box_iou",
    "get_instruction_set",
    "get_num_threads",
    "im2col",
    "instruction_sets",
    "match_boxes",
    "merge_boxes",
    "optimize_for_inference",
    "padded_nms",
    "set_instruction_set",
    "set_num_threads",
    "share_features",
    "sliding_window_detect",
    "soft_nms",
    "swap_convolutions",
]

# Most of these need torch, which takes a second to import.
_IMPORTED_ON_USE = {
    "Conv2dUnfold": ".ops.modules",
    "Detector": ".detector",
    "align_faces": ".alignment",
    "optimize_for_inference": ".inference",
    "share_features": ".windows",
    "sliding_window_detect": ".windows",
    "swap_convolutions": ".ops.modules",
}


def __getattr__(name: str) -> Any:
    if name == "reference":
        return import_module(".reference", __name__)
    if name not in _IMPORTED_ON_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_IMPORTED_ON_USE[name], __name__), name)


def __dir__() -> list[str]:
    """Lists the names that are imported on use too, for `help` and for completion."""
    return sorted({*globals(), *_IMPORTED_ON_USE})
