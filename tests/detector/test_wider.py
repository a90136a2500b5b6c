"""Accuracy on WIDER FACE. Set FACEDET_WIDER to its folder, and pass -s to see the figures."""

import os
from pathlib import Path

import numpy as np
import pytest

from facedet_fast import Detector
from facedet_fast.datasets import read_dataset
from facedet_fast.evaluation import AP_THRESHOLD, ap_by_height

WIDER = os.environ.get("FACEDET_WIDER", "")


@pytest.mark.skipif(not WIDER, reason="FACEDET_WIDER does not name the WIDER FACE folder")
def test_int8_keeps_the_accuracy_of_float32():
    photographs, figures = read_dataset(Path(WIDER), split="val"), []
    for precision in "float32", "auto":
        detector = Detector(threshold=AP_THRESHOLD, precision=precision)
        figures.append(ap_by_height(photographs, detector([one.path for one in photographs])))
        print(detector.precision, np.round(figures[-1], 4))
    assert np.greater(figures, [0.87, 0.86, 0.75]).all()
    np.testing.assert_allclose(*figures, atol=0.003)
