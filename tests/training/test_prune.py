import runpy
from pathlib import Path

import numpy as np
import pytest

from facedet_fast import Detector, box_iou
from facedet_fast.detector.weights import model_of, read_weights
from facedet_fast.reports.sample import sample_photograph

PRUNE = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "prune.py"))


def test_channels_that_others_determine_go_without_loss():
    rng = np.random.default_rng(0)
    cells, kernel = rng.normal(size=(6, 500)), rng.normal(size=(4, 6, 1, 1))
    cells[1], cells[4] = cells[0] - cells[5], 0
    kept, narrow = PRUNE["narrowed"](kernel, np.ones(4), cells @ cells.T, 4)
    assert len(kept) == 4
    np.testing.assert_allclose(narrow[..., 0, 0] @ cells[kept], kernel[..., 0, 0] @ cells, 0, 0.05)


def test_narrowed_weights_still_find_the_face(tmp_path):
    portrait, out = sample_photograph(), tmp_path / "narrow"
    portrait.save(tmp_path / "portrait.png")
    command = ["single-stage", str(out), str(tmp_path), "stage32_inner=32"]
    PRUNE["main"](command)
    assert model_of(read_weights(out)).graph.grids["stage32_inner"].channels == 32
    assert box_iou(Detector(out)(portrait).boxes, Detector()(portrait).boxes).item() > 0.9
    with pytest.raises(SystemExit):
        PRUNE["main"](command)
