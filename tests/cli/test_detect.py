import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from facedet_fast import Detections, Detector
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
    [
        ([], "1 face\n"),
        (["--threshold", "1"], "0 faces"),
        (["--min-face", "400"], "0 faces"),
        (["--weights", "window"], "1 face\n"),
    ],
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
        "empty: holds no images",
        "absent.jpg: No such file",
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


def test_the_log_gets_doubtful_and_rejected_boxes_and_changes_no_result(capsys):
    command = ["detect", "photos/a", "--json"]
    assert main(command) == 0
    (face,) = json_lines(capsys.readouterr().out)[0]["faces"]
    for margin, shown in (-0.3, [face]), (-0.01, [face]), (0.0001, []):
        threshold = str(face["score"] + margin)
        assert main([*command, "--threshold", threshold, "--log", "review.jsonl"]) == 0
        assert json_lines(capsys.readouterr().out)[0]["faces"] == shown
    assert json_lines(Path("review.jsonl").read_text()) == [
        {"path": "photos/a/one.JPG", **face, "reasons": [reason]}
        for reason in ("doubtful", "rejected")
    ]


def test_the_log_is_never_added_to_another_kind_of_file(photos, capsys):
    original = (photos / "a/one.JPG").read_bytes()
    assert main(["detect", "photos", "--log", "photos/a/one.JPG"]) == 1
    assert "is not a log" in capsys.readouterr().err
    assert (photos / "a/one.JPG").read_bytes() == original


def test_progress_goes_to_a_terminal_and_not_into_the_results(monkeypatch, capsys):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert main(["detect", "photos", "--json"]) == 0
    out, err = capsys.readouterr()
    assert len(json_lines(out)) == 2
    assert "Photographs" in err


def test_detect_and_exif_read_or_name_the_same_pictures(photos, capsys):
    shutil.copy(Path(__file__).parents[1] / "data/turned.heic", photos / "phone.HIF")
    with Image.open(photos / "b/one.png") as portrait:
        portrait.save(photos / "scan.jp2")
        portrait.save(photos / "download", "JPEG")
        portrait.save(photos / "camera.CR2", "TIFF")
    for name in "new.jxl", "notes.txt", "LICENSE":
        (photos / name).write_text("no pixels")
    for command in "detect", "exif":
        assert main([command, "photos", "--json"]) == 1
        out, err = capsys.readouterr()
        read = {Path(line["path"]).name: line for line in json_lines(out)}
        assert set(read) == {"one.JPG", "one.png", "phone.HIF", "scan.jp2", "download"}
        assert [line.split(": ")[1] for line in err.splitlines()] == [
            "photos/camera.CR2",
            "photos/new.jxl",
        ]
        assert command == "exif" or all(len(line["faces"]) == 1 for line in read.values())


def test_a_drawing_that_fails_is_reported_and_the_rest_go_on(photos, capsys):
    Image.new("L", (70_000, 1)).save(photos / "a/a-wide.png")
    for folder in "ab":
        shutil.copy(photos / "b/one.png", photos / folder / f"{'n' * 251}.png")
    assert main(["detect", "photos", "--json", "--draw", "drawn"]) == 1
    out, err = capsys.readouterr()
    assert len(json_lines(out)) == 5
    wide, long = err.splitlines()
    assert "a-wide.png: not drawn: a JPEG is at most 65,500" in wide
    assert long.endswith("nnn.jpg: File name too long")
    assert sorted(os.listdir("drawn")) == [f"{'n' * 251}.jpg", "one-2.jpg", "one.jpg"]


def test_file_names_stay_text(photos, capsys):
    name = "a\x1b[2J\n\x9b\u202e\udcff é"
    shutil.copy(photos / "b/one.png", f"{name}.png")
    assert main(["detect", f"{name}.png", f"{name}.absent", "--draw", "drawn"]) == 1
    out, err = capsys.readouterr()
    shown = r"a\x1b[2J\n\x9b\u202e\udcff é"
    assert out.splitlines()[0] == f"{shown}.png: 1 face, drawn in drawn/{shown}.jpg"
    assert err == f"facedet-fast: {shown}.absent: No such file or directory\n"


def test_landmarks_are_printed_drawn_and_evaluated(monkeypatch, capsys):
    points = [[60.0, 80.0], [120.0, 80.0], [90.0, 110.0], [65.0, 140.0], [115.0, 140.0]]
    boxes, scores = np.array([[30.0, 30, 150, 170], [0, 0, 9, 9]]), np.array([0.99, 0.3])
    found = Detections(boxes, scores, np.array([points, np.zeros((5, 2))]))
    monkeypatch.setattr(Detector, "__call__", lambda *_: found)
    Image.new("RGB", (900, 200)).save("a.png")
    assert main(["detect", "a.png", "--json", "--draw", "drawn", "--threshold", "0.5"]) == 0
    saved = capsys.readouterr().out
    assert [face["landmarks"] for face in json.loads(saved)["faces"]] == [points]
    with Image.open("drawn/a.jpg") as drawn:
        assert all(max(drawn.getpixel((x, y))) > 120 for x, y in points)
        assert max(drawn.getpixel((90, 80))) < 20

    Path("saved.jsonl").write_text(saved)
    labelled = " ".join(f"{x + 6} {y} 0" for x, y in points)
    Path("label.txt").write_text(f"# a.png\n30 30 120 140 {labelled}\n")
    command = ["evaluate", "label.txt", "--detections", "saved.jsonl", "--json"]
    assert main([*command, "--report", "page.html"]) == 0
    assert json.loads(capsys.readouterr().out)["landmarks"]["median"] == pytest.approx(0.1)
    assert "Landmark error" in Path("page.html").read_text()


def test_orientations_finds_an_upside_down_face(capsys):
    Image.open("photos/b/one.png").rotate(180).save("turned.png")
    assert main(["detect", "turned.png", "--json", "--orientations", "any"]) == 0
    (face,) = json.loads(capsys.readouterr().out)["faces"]
    eye, _, _, mouth, _ = face["landmarks"]
    assert eye[1] > mouth[1]


def test_a_reduced_jpeg_is_reported_and_drawn_at_full_size(capsys):
    assert main(["detect", "photos/a", "--json", "--min-face", "48", "--draw", "out"]) == 0
    line = json.loads(capsys.readouterr().out)
    assert (line["width"], line["height"]) == Image.open("out/one.jpg").size == (256, 300)
    assert line["faces"][0]["box"] == pytest.approx([87, 63, 177, 166], abs=12)
