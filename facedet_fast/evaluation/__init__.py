"""How good a detector is, for whom, and where it breaks."""

from facedet_fast.evaluation.wider import ap_by_height

__all__ = ["ap_by_height"]
