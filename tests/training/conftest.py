import itertools

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from facedet_fast.datasets import Photograph
from facedet_fast.training.scenes import Scene
from facedet_fast.training.working_set import DataSet, WorkingSet


@pytest.fixture
def make_photograph(tmp_path):
    """Builds a black 400x300 photograph whose faces are white rectangles."""
    torch.manual_seed(0)
    numbers = itertools.count()

    def make(*boxes, ignored=False, **labels):
        picture = Image.new("RGB", (400, 300))
        for x1, y1, x2, y2 in boxes:
            ImageDraw.Draw(picture).rectangle((x1, y1, x2 - 1, y2 - 1), "white")
        path = tmp_path / f"scene{next(numbers)}.png"
        picture.save(path)
        table = np.array(boxes, np.float32).reshape(-1, 4)
        return Photograph(path, table, np.full(len(boxes), ignored), **labels)

    return make


@pytest.fixture
def make_scene(make_photograph):
    return lambda *boxes, **labels: Scene(make_photograph(*boxes, **labels))


@pytest.fixture
def make_working_set(make_photograph):
    """Builds a working set of one such photograph."""
    return lambda *boxes, **labels: WorkingSet([DataSet([make_photograph(*boxes, **labels)])])
