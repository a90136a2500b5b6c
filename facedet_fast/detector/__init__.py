"""The face detector: image input, networks, weights and `Detector`."""

from facedet_fast.detector.detector import Detector

__all__ = ["Detector"]
