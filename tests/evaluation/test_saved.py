import json

import pytest
from PIL import Image

from facedet_fast.evaluation import read_detections
from facedet_fast.evaluation.names import PhotographNames
from tests.evaluation.scenes import photograph

PATHS = ["x/1.jpg", "y/1.jpg", "x/café.jpg", "x/B.jpg", "x/b.jpg", "2.jpg", "y/2.jpg"]
NAMES = PhotographNames([photograph([], path=f"/data/images/{path}") for path in PATHS])


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("/data/images/y/1.jpg", "y/1.jpg"),
        ("../images/./x/1.jpg", "x/1.jpg"),
        ("C:\\Users\\me\\Y\\1.JPG", "y/1.jpg"),
        ("cafe\u0301.jpg", "x/café.jpg"),
        ("B.jpg", "x/B.jpg"),
        ("2.jpg", "2.jpg"),
        ("/elsewhere/2.jpg", "2.jpg"),
        ("/elsewhere/y/2.jpg", "y/2.jpg"),
    ],
)
def test_names(name, path):
    assert PATHS[NAMES.find(name)] == path


@pytest.mark.parametrize(
    ("name", "message"),
    [("1.jpg", "could be .*x/1.jpg or .*y/1.jpg"), ("z/café.jpg", "not a"), ("", "not a")],
)
def test_unknown_and_ambiguous_names(name, message):
    with pytest.raises(ValueError, match=message):
        NAMES.find(name)


def line(path="a.png", box=(1, 2, 3, 4), score=0.5, **fields):
    return json.dumps({"path": path, "faces": [{"box": box, "score": score}], **fields})


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder, size in ("val", (40, 30)), ("train", (400, 300)):
        (tmp_path / folder).mkdir()
        Image.new("RGB", size).save(tmp_path / folder / "a.png")
    photographs = [photograph([], path=f"val/{name}") for name in ("\udcff.png", "a.png", "c.png")]

    def run(text):
        (tmp_path / "saved.jsonl").write_bytes(text.encode())
        return read_detections(tmp_path / "saved.jsonl", photographs)

    return run


def test_lines_go_to_their_photographs(read):
    faces = [{"box": [0, 0, 5, 5], "score": -2, "landmarks": []}, {"box": [1, 1, 2, 2], "score": 7}]
    first = json.dumps({"path": "/other/a.png", "width": 40.0, "height": 30, "faces": faces})
    odd, plain, absent = read("\ufeff" + first + "\r\n\r\n" + line("\udcff.png"))
    assert (plain.boxes.tolist(), plain.scores.tolist()) == ([[1, 1, 2, 2], [0, 0, 5, 5]], [7, -2])
    assert (len(odd), len(absent)) == (1, 0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (line("z.png"), "'z.png' is not a photograph of the data set"),
        (line("train/a.png"), "'train/a.png' is another file"),
        (line("val/c.png"), "'val/c.png' is also on line 1"),
        (line(width=30, height=40), "these boxes are for a picture of 30x40, but .* is 40x30"),
        (line(box=[20, 20, 5, 5]), r"a box is \[x1, y1, x2, y2\]"),
        (line(box=[1, 2, 3]), r"expected a line like .*faces\[0\].box"),
        (line(score="high"), r"expected a line like .*faces\[0\].score"),
        (line(score=float("nan")), "boxes and scores must be finite"),
        (line()[:-3], "expected a line like"),
        ("[]", "expected a line like"),
    ],
)
def test_a_bad_line_is_named(read, text, message):
    with pytest.raises(ValueError, match=f"saved.jsonl:3: {message}"):
        read(f"{line('c.png')}\n\n{text}\n")
