"""Labelled photographs, for training and for evaluation."""

from facedet_fast.datasets.formats import read_dataset
from facedet_fast.datasets.landmarks import MIRRORED_ORDER
from facedet_fast.datasets.negatives import read_negatives
from facedet_fast.datasets.photograph import Photograph
from facedet_fast.datasets.split import hold_out
from facedet_fast.datasets.wider import read_wider, wider_ground_truth

__all__ = [
    "MIRRORED_ORDER",
    "Photograph",
    "hold_out",
    "read_dataset",
    "read_negatives",
    "read_wider",
    "wider_ground_truth",
]
