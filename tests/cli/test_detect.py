import json
from pathlib import Path

import pytest

from facedet_fast.cli import main


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def test_json(capsys):
    assert main(["detect", "photos", "--json"]) == 0
    first, second = json_lines(capsys.readouterr().out)
    (face,) = first.pop("faces")
    assert first == {"path": "photos/a/one.JPG", "width": 256, "height": 300}
    assert second["path"] == "photos/b/one.png"
    x1, y1, x2, y2 = face["box"]
    assert 0 < x1 < 130 < x2 < 256
    assert 0 < y1 < 115 < y2 < 300
    assert 0.5 < face["score"] <= 1


@pytest.mark.parametrize(
    ("options", "found"),
    [([], "1 face\n"), (["--threshold", "1"], "0 faces"), (["--min-face", "400"], "0 faces")],
)
def test_text_and_settings(capsys, options, found):
    assert main(["detect", "photos/a/one.JPG", *options]) == 0
    assert capsys.readouterr().out.startswith(f"photos/a/one.JPG: {found}")


def test_bad_inputs_are_reported_and_the_rest_go_on(photos, capsys):
    (photos / "a/cut.jpg").write_bytes((photos / "a/one.JPG").read_bytes()[:3000])
    (photos / "a/notes.png").write_text("no pixels")
    Path("empty").mkdir()
    assert main(["detect", "absent.jpg", "empty", "photos", "--json"]) == 1
    out, err = capsys.readouterr()
    assert [len(line["faces"]) for line in json_lines(out)] == [1, 1]
    causes = [
        "absent.jpg: No such file",
        "empty: holds no images",
        "cut.jpg: damaged image",
        "notes.png: not an image",
    ]
    for line, cause in zip(err.splitlines(), causes, strict=True):
        assert cause in line


def test_drawings_replace_neither_inputs_nor_each_other(photos):
    source = (photos / "a/one.JPG").rename(photos / "one.jpg")
    original = source.read_bytes()
    assert main(["detect", "photos", "--draw", "photos"]) == 0
    assert source.read_bytes() == original
    assert {path.name for path in photos.glob("*.jpg")} == {"one.jpg", "one-2.jpg", "one-3.jpg"}


def test_earlier_drawings_are_not_inputs(photos):
    for _ in range(2):
        assert main(["detect", "photos", "--draw", "photos/drawn"]) == 0
    assert len(list((photos / "drawn").iterdir())) == 4


def test_bad_weights(capsys):
    assert main(["detect", "photos", "--weights", "photos/b/one.png"]) == 1
    assert "one.png: not a safetensors file" in capsys.readouterr().err
