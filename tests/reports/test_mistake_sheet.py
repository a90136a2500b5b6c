import numpy as np
import pytest
from PIL import Image

from facedet_fast.evaluation.mistakes import Mistake
from facedet_fast.reports.mistake_sheet import mistake_sheet
from tests.evaluation.scenes import photograph


@pytest.mark.parametrize("box", [[500, 300, 520, 320], [400, 100, 800, 500]])
def test_a_tile_frames_its_mistake(tmp_path, box):
    picture = Image.new("RGB", (1000, 700), "white")
    picture.paste("lime", box)
    picture.save(tmp_path / "a.png")
    odd = [[-9e9, -9e9, 9e9, 9e9], [5, 5, 5, 5], [2000, 0, 2010, 10]]
    mistakes = [Mistake(0, "a.png", one, None, 0) for one in [*odd, box]]
    sheet = mistake_sheet(mistakes, [photograph([[9, 9, 2, 2]], path=tmp_path / "a.png")])
    row = np.asarray(sheet)[80, 3 * 164 :]
    inwards = [[255, 255, 255], [255, 64, 32], [0, 255, 0]]
    assert row[[30, 40, 50]].tolist() == row[[130, 120, 110]].tolist() == inwards
