import io
import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from facedet_fast.images import load_pixels

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)


@pytest.mark.parametrize("new_file", [io.BytesIO, tempfile.TemporaryFile])
def test_a_file_is_read_from_its_start_and_left_open(new_file):
    with new_file() as file:
        Image.fromarray(PIXELS).save(file, "PNG")
        for _ in range(2):
            np.testing.assert_array_equal(load_pixels(file), PIXELS)


def test_a_file_that_cannot_seek():
    reading, writing = os.pipe()
    Image.fromarray(PIXELS).save(encoded := io.BytesIO(), "PNG")
    os.write(writing, encoded.getvalue())
    os.close(writing)
    with open(reading, "rb") as pipe:
        np.testing.assert_array_equal(load_pixels(pipe), PIXELS)


def test_an_open_heic():
    path = Path(__file__).parents[1] / "data" / "turned.heic"
    with path.open("rb") as file:
        np.testing.assert_array_equal(load_pixels(file), load_pixels(path))


def test_errors_name_the_file_and_the_cause(tmp_path):
    (path := tmp_path / "notes.jpg").write_text("text")
    with path.open("rb") as file, pytest.raises(ValueError, match=r"notes\.jpg: not an image"):
        load_pixels(file)
    with pytest.raises(ValueError, match="closed file"):
        load_pixels(file)
    with path.open() as file, pytest.raises(TypeError, match="binary mode"):
        load_pixels(file)
