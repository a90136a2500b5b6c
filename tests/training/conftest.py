import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from facedet_fast.datasets import Photograph
from facedet_fast.training.scenes import Scene


@pytest.fixture
def make_scene(tmp_path):
    """Builds a black 400x300 scene whose faces are white rectangles."""
    torch.manual_seed(0)

    def make(*boxes, ignored=False):
        picture = Image.new("RGB", (400, 300))
        for x1, y1, x2, y2 in boxes:
            ImageDraw.Draw(picture).rectangle((x1, y1, x2 - 1, y2 - 1), "white")
        picture.save(tmp_path / "scene.png")
        table = np.array(boxes, np.float32).reshape(-1, 4)
        return Scene(Photograph(tmp_path / "scene.png", table, np.full(len(boxes), ignored)))

    return make
