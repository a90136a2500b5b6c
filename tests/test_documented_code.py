import re
import runpy
from pathlib import Path

import pytest

from facedet_fast.reports.sample import sample_photograph

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("name", ["drop_in_nms", "swap_convolutions", "share_features"])
def test_examples_agree_with_what_they_replace(name, capsys):
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    assert re.search(r"the same .*: True", capsys.readouterr().out)


def test_the_readmes_python(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sample_photograph().save("party.jpg")
    names = {}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL):
        exec(code, names)
    assert len(names["faces"]) == 1
    assert names["kept"].tolist() == [0, 2]
    assert names["features"].shape == (1, 16, 224, 224)
    assert names["score_map"].shape == (1, 1, 49, 49)
