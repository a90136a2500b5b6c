import math
import os
import re
import resource
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

import facedet_fast
from facedet_fast.cli import main


def test_demo(capsys):
    Path("facedet-demo.jpg").write_text("mine")
    assert main(["demo"]) == 0
    out = capsys.readouterr().out
    assert "1 face, drawn in facedet-demo-2.jpg" in out
    assert "49 x 49 x 5 = 12,005 windows" in out
    assert "49x49 + 37x37 + 26x26 + 21x21 + 15x15 = 5,112 windows" in out
    splits = re.findall(r"(\S+)x = (\S+) \(call overhead\) x (\S+) \(rep.*\) x (\S+) \(kernel", out)
    assert len(splits) == 2
    for speedup, *factors in (map(float, split) for split in splits):
        assert math.prod(factors) == pytest.approx(speedup, rel=0.1)  # each is rounded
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


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"facedet-fast {facedet_fast.__version__}\n"


WRITING_COMMANDS = {
    "detect photos --draw out": ["one-2.jpg", "one.jpg"],
    "exif photos --strip out": ["one.JPG", "one.png"],
    "evaluate labels.txt --report out/page.html": ["page.html"],
}


def written():
    return sorted(path.name for path in Path("out").rglob("*") if path.is_file())


@pytest.mark.parametrize("command", WRITING_COMMANDS)
def test_files_are_written_though_the_reader_has_left(monkeypatch, command):
    Path("labels.txt").write_text("photos/a/one.JPG\n1\n85 55 90 110\n")
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as pipe:
        monkeypatch.setattr(sys, "stdout", pipe)
        assert main(command.split()) == 0
    assert written() == WRITING_COMMANDS[command]


@pytest.mark.parametrize("command", WRITING_COMMANDS)
def test_a_full_disk_leaves_no_file_and_is_reported_by_name(capsys, command):
    Path("labels.txt").write_text("photos/a/one.JPG\n1\n85 55 90 110\n")
    assert main(command.replace("out", "warm").split()) == 0  # caches are written on first use
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        status = main(command.split())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (status, written()) == (1, [])
    errors = capsys.readouterr().err.splitlines()
    assert len(errors) == len(WRITING_COMMANDS[command])
    assert all(re.fullmatch(r"facedet-fast: out/\S+: File too large", line) for line in errors)
