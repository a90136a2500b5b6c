import json
from pathlib import Path

import numpy as np
import pytest

from facedet_fast import Detections
from facedet_fast.reports.review_log import log_lines


@pytest.mark.parametrize(
    ("box", "score", "reasons"),
    [
        ([0, 0, 30, 40], 0.9, []),
        ([0, 0, 30, 40], 0.5, ["rejected"]),
        ([0, 0, 6, 8], 0.6, ["doubtful", "small"]),
        ([0, 0, 95, 100], 0.9, ["large"]),
        ([0, 0, 10, 40], 0.9, ["shape"]),
        ([0, 0, 60, 40], 0.9, ["shape"]),
    ],
)
def test_reasons(box, score, reasons):
    faces = Detections(np.float32([box]), np.float32([score]))
    lines = log_lines(Path("a.jpg"), (100, 100), faces, 0.5).splitlines()
    assert [reason for line in lines for reason in json.loads(line)["reasons"]] == reasons
