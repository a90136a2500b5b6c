import os
import subprocess
import sys
from pathlib import Path

from PIL import Image

import facedet_fast
from facedet_fast.cli import main


def test_demo(capsys):
    Path("facedet-demo.jpg").write_text("mine")
    assert main(["demo"]) == 0
    out = capsys.readouterr().out
    assert "1 face, drawn in facedet-demo-2.jpg" in out
    assert "12,005 windows" in out
    assert "5,112 windows" in out
    assert Path("facedet-demo.jpg").read_text() == "mine"
    with Image.open("facedet-demo-2.jpg") as drawn:
        assert drawn.size == (512, 600)


def test_help_does_not_import_torch():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "facedet_fast", "--help"],
        env={**os.environ, "PYTHONPATH": str(Path(facedet_fast.__file__).parents[1])},
        capture_output=True,
        text=True,
        check=True,
    )
    assert "detect" in result.stdout
    assert "torch" not in [line.split("|")[-1].strip() for line in result.stderr.splitlines()]
