from pathlib import Path

import pytest
from PIL import Image

from facedet_fast.datasets import read_dataset


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Works in an empty folder. Writes text, or else a 200x100 image with the given options."""
    monkeypatch.chdir(tmp_path)

    def write_file(name, text=None, size=(200, 100), orientation=None):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if text is not None:
            path.write_bytes(text.encode())
            return
        exif = Image.Exif()
        if orientation:
            exif[0x0112] = orientation
        Image.new("RGB", size).save(path, exif=exif)

    return write_file


@pytest.fixture
def faces():
    """Reads a data set as {image path: boxes}."""

    def read(labels, images=None, **options):
        photographs = read_dataset(Path(labels), images and Path(images), **options)
        return {
            str(one.path.resolve().relative_to(Path.cwd())): one.boxes.round(3).tolist()
            for one in photographs
        }

    return read
