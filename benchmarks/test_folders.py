"""`detect` on a folder of 12-megapixel photographs, from start to exit, beside an OpenCV script."""

import io
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from benchmarks.test_detector import FACES, wall

FILES = {"jpg": 24, "heic": 8}
TILE = 512  # phones store a HEIC as a grid of such tiles


@cache
def photograph(suffix):
    """With a sensor's grain, which brings a file to the size that a phone writes."""
    backdrop = Image.effect_mandelbrot((4032, 3024), (-2, -1.2, 1, 1.2), 20).convert("RGB")
    backdrop.paste(Image.fromarray(wall(1600, 1200)), (1200, 900))
    grain = np.random.default_rng(0).integers(-6, 7, (3024, 4032, 1), np.int16)
    picture = Image.fromarray((np.asarray(backdrop) + grain).clip(0, 255).astype(np.uint8))
    encoded = io.BytesIO()
    if suffix == "jpg":
        picture.save(encoded, "JPEG", quality=90)
    else:
        heif = pytest.importorskip("pillow_heif").from_pillow(picture)
        heif.save(encoded, quality=45, tile_size=TILE, enc_params={"preset": "ultrafast"})
    return encoded.getvalue()


@pytest.mark.parametrize("name", ["ours", "OpenCV"])
@pytest.mark.parametrize("min_face", [12, 48])
@pytest.mark.parametrize("suffix", FILES)
def test_commands_on_a_folder(time_calls, request, tmp_path, suffix, min_face, name):
    command = [sys.executable, "-m", "facedet_fast", "detect", tmp_path, f"--min-face={min_face}"]
    if name == "OpenCV":
        pytest.importorskip("cv2")
        if not (models := request.config.getoption("--yunet")):
            pytest.skip("--yunet does not name the folder of YuNet's ONNX files")
        script, model = Path(__file__).with_name("opencv_detect.py"), "yunet_n_dynamic.onnx"
        command = [sys.executable, script, models / model, tmp_path, str(min_face // 12)]
    for number in range(FILES[suffix]):
        (tmp_path / f"{number}.{suffix}").write_bytes(photograph(suffix))

    def run():
        assert subprocess.check_output(command, text=True).count(f" {FACES} faces") == FILES[suffix]

    case = f"{FILES[suffix]} {suffix.upper()} files, faces from {min_face} pixels"
    time_calls(f"folders: {case}", name, run, [()])
