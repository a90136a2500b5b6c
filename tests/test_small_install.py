"""What works with only the packages of requirements-detector.txt on the path."""

import json
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import facedet_fast
from facedet_fast.reports.sample import sample_photograph

ROOT = Path(__file__).parents[1]
LINES = (ROOT / "requirements-detector.txt").read_text().splitlines()
SMALL = [Requirement(line) for line in LINES if not line.startswith("#")]


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    site, work = tmp_path_factory.mktemp("site"), tmp_path_factory.mktemp("work")
    (site / "facedet_fast").symlink_to(Path(facedet_fast.__file__).parent)
    for distribution in (metadata.distribution(one.name) for one in SMALL):
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            (site / top).symlink_to(distribution.locate_file(top))
    sample_photograph().save(work / "portrait.jpg")
    (work / "deep.png").write_bytes(imagecodecs.png_encode(np.full((9, 9, 3), 900, np.uint16)))

    def run(*arguments):
        command, path = [sys.executable, "-S", *arguments], {"PYTHONPATH": str(site)}
        return subprocess.run(command, cwd=work, env=path, capture_output=True, text=True)

    return run


def test_the_list_is_the_projects_own_requirements_and_all_of_theirs():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    direct = set(SMALL) & set(map(Requirement, project["dependencies"]))
    needs = [Requirement(line) for one in SMALL for line in metadata.requires(one.name) or ()]
    indirect = [one for one in needs if not one.marker or one.marker.evaluate({"extra": ""})]
    needed = {canonicalize_name(one.name) for one in (*direct, *indirect)}
    assert needed == {one.name for one in SMALL}


def test_the_detector_and_the_numpy_ops(python):
    code = """
import numpy as np, facedet_fast as f
(faces,) = f.Detector(orientations="any").stream(["portrait.jpg"])
print(f.align_faces("portrait.jpg", faces).shape, f.fast_nms(faces.boxes, faces.scores, 0.5))
print(f.box_iou(faces.boxes, faces.boxes), f.conv2d_unfold(*np.ones((2, 1, 1, 2, 2))).item())
"""
    result = python("-c", code)
    assert (result.stdout, result.stderr) == ("(1, 112, 112, 3) [0]\n[[1.]] 4.0\n", "")


def test_detect_goes_on_past_a_file_that_needs_more(python):
    heic = ROOT / "tests" / "data" / "turned.heic"
    result = python("-m", "facedet_fast", "detect", ".", heic, "--draw", "drawn")
    assert "portrait.jpg: 1 face, drawn in" in result.stdout
    assert "turned.heic: " in result.stdout
    assert result.stderr == "facedet-fast: deep.png: needs imagecodecs, which is not installed\n"


def test_info(python):
    assert "torch is not installed" in python("-m", "facedet_fast", "info").stdout
    backends = json.loads(python("-m", "facedet_fast", "info", "--json").stdout)["backends"]
    assert [name for name, backend in backends.items() if backend["available"]] == ["cpu"]


@pytest.mark.parametrize(
    "command",
    [
        *("demo", "profile --out out", "robustness", "train . --out out", "evaluate ."),
        "detect portrait.jpg --weights window",
    ],
)
def test_other_commands_name_what_is_missing(python, command):
    result = python("-m", "facedet_fast", *command.split())
    (line,) = result.stderr.splitlines()
    assert line.startswith("facedet-fast: this needs ")
    assert result.returncode == 1
