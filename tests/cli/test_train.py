from pathlib import Path

import pytest
from PIL import Image

from facedet_fast.cli import main

TRAIN = ["train", "labels.txt", "photos", "--rounds", "2", "--steps", "3"]


@pytest.fixture(autouse=True)
def labels(photos):
    Path("labels.txt").write_text("a/one.JPG\n1\n85 62 92 105\nb/one.png\n1\n85 62 92 105\n")


def test_a_seed_gives_the_same_weights_and_detect_reads_them(capsys):
    Path("trees").mkdir()
    Image.new("RGB", (90, 60), "green").save("trees/tree.webp")
    for out, seed in ("runs/first", "1"), ("runs/again", "1"), ("runs/other", "2"):
        assert main([*TRAIN, "--negatives", "trees", "--out", out, "--seed", seed]) == 0
    assert "Training on 2 photographs, with 1 held out" in capsys.readouterr().out
    first, again, other = (Path("runs", name).read_bytes() for name in ("first", "again", "other"))
    assert first == again != other
    assert main(["detect", "photos", "--weights", "runs/first"]) == 0


def test_existing_weights_are_replaced_only_on_request(capsys):
    Path("weights").write_bytes(b"mine")
    assert main([*TRAIN, "--out", "weights"]) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert Path("weights").read_bytes() == b"mine"
    assert main([*TRAIN, "--out", "weights", "--overwrite"]) == 0
    assert Path("weights").read_bytes() != b"mine"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a/one.JPG\n1\n85 62\n", "labels.txt:3: expected the numbers"),
        ("a/one.JPG\n1\n85 62 92 105\n", "at least two labelled photographs"),
        ("a/one.JPG\n1\n.3 .2 .4 .4\nb/one.png\n0\n", "no valid face at least 18 px high"),
    ],
)
def test_unusable_labels(capsys, text, message):
    Path("labels.txt").write_text(text)
    assert main([*TRAIN, "--out", "weights"]) == 1
    assert message in capsys.readouterr().err
