import re
import runpy
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[1] / "examples" / "nms_recipes.py"


@pytest.mark.parametrize(
    ("recipe", "package"),
    [
        ("ssdlite", "torchvision"),
        ("faster_rcnn", "torchvision"),
        ("ultralytics", "ultralytics"),
        ("supervision", "supervision"),
    ],
)
def test_our_nms_keeps_the_same_boxes(recipe, package, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("YOLO_OFFLINE", "1")
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    pytest.importorskip(package)
    runpy.run_path(str(EXAMPLE))["main"]([recipe], rounds=1)
    outcomes = re.findall(r"the same (\d+) boxes: (\w+)", capsys.readouterr().out)
    assert outcomes
    assert all(int(count) > 0 and same == "True" for count, same in outcomes)
