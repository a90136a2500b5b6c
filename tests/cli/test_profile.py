import json
import math
import re
import sys
from pathlib import Path

import pytest
from PIL import Image

from facedet_fast.cli import main
from facedet_fast.profiling import kernels, measure, roofs, story, window_cost

PEERS = "torchvision", "cv2", "powerboxes", "lsnms", "cython_bbox"


@pytest.fixture
def quick(monkeypatch):
    """Every measurement, at small sizes, with no peer installed."""
    for name, kernel in kernels.KERNELS.items():
        small = kernel._replace(sizes=kernel.sizes[:2], inputs=lambda n, k=kernel: k.inputs(n)[:1])
        monkeypatch.setitem(kernels.KERNELS, name, small)
    for name in window_cost.DEMO_SCALES:
        monkeypatch.setitem(window_cost.DEMO_SCALES, name, (0.25, 0.25))
    for name in PEERS:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.setattr(story, "SIDES", (56, 112))
    monkeypatch.setattr(story, "STRIDES", (16, 32))
    monkeypatch.setattr(story, "MOST_CROPPED_WINDOWS", 100)
    monkeypatch.setattr(roofs, "_MEMORY_BYTES", 1 << 22)
    monkeypatch.setattr(measure, "TABLE_SECONDS", 0)
    monkeypatch.setattr(measure, "PLOT_SECONDS", 0)
    monkeypatch.setattr("facedet_fast.allocator.keep_freed_memory", lambda: None)


def test_the_report_its_data_and_its_trace(quick, photos, capsys):
    image = (photos / "b/one.png").rename("<b>one.png")
    assert main(["profile", str(image), "--out", "new/report"]) == 0
    assert "The detector by stage" in capsys.readouterr().out

    profile = json.loads(Path("new/report/profile.json").read_text())
    loop, batched, shared, single = methods = profile["passes"][0]["methods"]
    assert [method["forward_passes"] for method in methods] == [98, 2, 2, 1]
    assert loop["flops"] == batched["flops"] > shared["flops"]
    assert shared["largest_difference"] < 1e-5
    assert single["largest_difference"] is None
    assert batched["gain_from_faster_kernels"] == pytest.approx(1)
    for method in methods:
        gains = math.prod(value for key, value in method.items() if key.startswith("gain"))
        assert gains == pytest.approx(loop["seconds"] / method["seconds"])
    assert profile["agreement"]["in_common"] == profile["detector"]["faces"] == 1
    by_side = profile["growth"]["side"]
    assert [len(by_side[method["name"]]) for method in methods] == [1, 1, 2, 2]
    assert profile["detector"]["precision"] in profile["roofs"]["flops"]
    for sweep in profile["kernels"].values():
        assert {"ours", "reference"} <= sweep["seconds"].keys()
        assert set(sweep["left_out"].values()) <= {"not installed"}

    page = Path("new/report/profile.html").read_text()
    assert page.count("<svg") == 4
    assert "&lt;b&gt;one.png" in page
    assert "torchvision (not installed)" in page
    assert not re.search(r'<script|<link|src=|href="[^#]', page)

    trace = json.loads(Path("new/report/trace.json").read_text())
    names = {event["name"] for event in trace["traceEvents"]}
    ops = "Detector", "nms", "soft_nms", "box_iou", "best_match", "conv2d", "im2col", "col2im"
    assert {f"facedet_fast::{op}" for op in ops} <= names
    assert "host_name" not in trace


@pytest.mark.parametrize("name", ["profile.html", "profile.json", "trace.json"])
def test_it_replaces_no_file(name, capsys):
    Path(name).write_text("mine")
    assert main(["profile", "--out", "."]) == 1
    assert f"{name}: already exists" in capsys.readouterr().err
    assert [(path.name, path.read_text()) for path in Path().glob("*.*")] == [(name, "mine")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.jpg"], "absent.jpg: No such file"),
        (["notes.txt"], "notes.txt"),
        (["tiny.png"], "tiny.png: 800x10 is smaller than one 32x32 window"),
        (["--device", "tpu"], "tpu"),
        (["--device", "cuda:99"], "CUDA device"),
        (["--out", "notes.txt"], "notes.txt: not a folder"),
    ],
)
def test_bad_input_is_refused_before_anything_is_made(arguments, message, capsys):
    Path("notes.txt").write_text("no picture")
    Image.new("RGB", (800, 10)).save("tiny.png")
    assert main(["profile", "--out", "report", *arguments]) == 1
    assert message in capsys.readouterr().err
    assert not Path("report").exists()
