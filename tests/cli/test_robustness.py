import json
from pathlib import Path

import pytest
from PIL import Image

from facedet_fast.cli import main


def test_the_sample_is_attacked_by_default(capsys):
    assert main(["robustness", "--json", "--report", "page.html"]) == 0
    result = json.loads(capsys.readouterr().out)
    noise, fgsm, pgd = result["direct"].values()
    assert (result["windows"], result["photographs"]) == (32, 1)
    assert noise["confidence_after"] > fgsm["confidence_after"] > pgd["confidence_after"]
    assert noise["success_rate"] < pgd["success_rate"]
    assert pgd["linf"] == pytest.approx(8 / 255, abs=1e-6)
    assert result["transfer"]["pgd"]["windows"] > 16  # the second model knows a face
    assert "data:image/png" in Path("page.html").read_text()


def test_photographs_and_labels(capsys):
    assert main(["robustness", "photos", "--windows", "36", "--epsilon", "3"]) == 0
    out = capsys.readouterr().out
    assert "36 face windows from 2 photographs" in out
    assert "Attacks of 3/255" in out
    Path("photos/b/one.txt").write_text("0 0.52 0.36 0.36 0.38")
    assert main(["robustness", "--labels", "photos/b"]) == 0
    assert "from 1 photograph." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["blank.png"], "found no face"),
        (["--epsilon", "0"], "--epsilon must be from 1 to 255"),
        (["--report", "blank.png"], "already exists"),
        (["--weights", "single-stage"], "not a window classifier"),
        (["photos", "--labels", "photos"], "not both"),
    ],
)
def test_bad_input_is_refused(capsys, arguments, message):
    Image.new("RGB", (64, 64)).save("blank.png")
    assert main(["robustness", *arguments]) == 1
    assert message in capsys.readouterr().err
