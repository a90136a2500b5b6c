"""Labelled photographs, for training and for evaluation."""

from facedet_fast.datasets.photograph import Photograph
from facedet_fast.datasets.split import hold_out
from facedet_fast.datasets.wider import read_negatives, read_wider

__all__ = ["Photograph", "hold_out", "read_negatives", "read_wider"]
