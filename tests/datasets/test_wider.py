import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from facedet_fast.datasets import (
    Photograph,
    hold_out,
    read_negatives,
    read_wider,
    wider_ground_truth,
)

LABELS = """\
party/a b.jpg
4
10 20 30 40 0 0 0 0 1 0
1 2 3 4 0 0 0 1 0 0
5 5 0 9 0 0 0 0 0 0
5 6 7 8 0 0 0 0 2 0
party/empty.jpg
0
0 0 0 0 0 0 0 0 0 0
party/é.jpg
1
1.5 2 3 4
"""


@pytest.fixture
def read(tmp_path):
    (tmp_path / "party").mkdir()
    for name in "a b.jpg", "empty.jpg", "é.jpg":
        (tmp_path / "party" / name).touch()

    def write_and_read(text, encoding="utf-8"):
        (tmp_path / "labels.txt").write_bytes(text.encode(encoding))
        return read_wider(tmp_path / "labels.txt", tmp_path)

    return write_and_read


@pytest.mark.parametrize(
    "text",
    [
        LABELS,
        "\ufeff" + LABELS,
        LABELS.rstrip(),
        LABELS.replace("\n", "\r\n"),
        LABELS.replace("\n", " \n\n"),
        LABELS.replace(" 0", "\t0"),
        LABELS.replace("/", "\\"),
        LABELS.replace("0 0 0 0 0 0 0 0 0 0\n", ""),
        LABELS.replace("0 0 0 0 0 0 0 0 0 0\n", "0 0 0 0\n"),
    ],
    ids=[
        "clean",
        "BOM",
        "no last newline",
        "CRLF",
        "blanks",
        "tabs",
        "backslashes",
        "no zeros",
        "four zeros",
    ],
)
def test_read_wider(read, text):
    crowd, empty, single = read(text)
    assert crowd.path.name == "a b.jpg"
    assert crowd.boxes[0].tolist() == [10, 20, 40, 60]
    assert crowd.ignored.tolist() == [False, True, True, False]
    assert crowd.attributes["occlusion"].tolist() == [1, 0, 0, 2]
    assert empty.boxes.shape == (0, 4)
    assert single.boxes.tolist() == [[1.5, 2, 4.5, 6]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("a b.jpg", "absent.jpg", r"labels\.txt:1: expected the path of an image"),
        ("\n4\n", "\nfour\n", r"labels\.txt:2: expected a number of faces, got 'four'"),
        ("\n4\n", "\n5\n", r"labels\.txt:7: expected the numbers"),
        ("\n4\n", "\n3\n", r"labels\.txt:6: expected the path"),
        ("10 20 30", "10 20", r"labels\.txt:3: expected the numbers"),
        ("10 20", "10 nan", r"labels\.txt:3: expected the numbers"),
        ("1.5", "1,5", r"labels\.txt:12: expected the numbers"),
        ("1.5 2 3 4\n", "", r"labels\.txt:11: the file ends here"),
        (LABELS, "\n", "lists no photographs"),
    ],
    ids=range(9),
)
def test_malformed_labels_are_refused_with_their_line(read, old, new, message):
    with pytest.raises(ValueError, match=message):
        read(LABELS.replace(old, new))


def test_another_encoding_is_refused(read):
    with pytest.raises(ValueError, match="not UTF-8"):
        read(LABELS, "utf-16")


def test_read_negatives(tmp_path):
    with pytest.raises(ValueError, match="holds no images"):
        read_negatives(tmp_path)
    (tmp_path / "tree.PNG").touch()
    (tree,) = read_negatives(tmp_path)
    assert tree.boxes.shape == (0, 4)


def photographs_in(*folder_sizes):
    return [
        Photograph(Path(f"{folder}/{number}.jpg"), np.empty((0, 4)), np.empty(0, bool))
        for folder, size in enumerate(folder_sizes)
        for number in range(size)
    ]


@pytest.mark.parametrize("seed", range(4))
def test_hold_out_keeps_folders_whole_and_spares_a_large_one(seed):
    training, validation = hold_out(photographs_in(80, 5, 5, 5, 5), 0.1, seed)
    assert (len(training), len(validation)) == (90, 10)
    assert not {one.path.parent for one in training} & {one.path.parent for one in validation}


def test_hold_out_splits_a_single_folder():
    training, validation = hold_out(photographs_in(20), 0.1, seed=0)
    assert (len(training), len(validation)) == (18, 2)


def test_hold_out_keeps_augmented_copies_together():
    names = [f"{number}_jpg.rf.{copy}.jpg" for number in range(10) for copy in range(3)]
    copies = [Photograph(Path(name), np.empty((0, 4)), np.empty(0, bool)) for name in names]
    _, validation = hold_out(copies, 0.1, seed=0)
    assert [one.path.name[0] for one in validation] == [validation[0].path.name[0]] * 3


def test_a_wider_root(write, faces):
    for split in "train", "val":
        write(f"w/WIDER_{split}/images/party/{split}.jpg")
        write(
            f"w/wider_face_split/wider_face_{split}_bbx_gt.txt",
            f"party/{split}.jpg\n1\n1 2 3 4\n" * 2,
        )
    assert wider_ground_truth(Path("w")) is None
    write("w/ground_truth/wider_easy_val.mat", "")
    labels = "w/wider_face_split/wider_face_val_bbx_gt.txt"
    assert faces("w") == {"w/WIDER_train/images/party/train.jpg": [[1, 2, 4, 6]]}
    assert list(faces("w", split="val")) == ["w/WIDER_val/images/party/val.jpg"]
    assert faces(labels) == faces("w", split="val")
    assert wider_ground_truth(Path(labels)).samefile("w/ground_truth")


def test_a_photograph_listed_again_with_other_faces_is_refused(read):
    with pytest.raises(ValueError, match=r"labels\.txt:13: party/é\.jpg is listed again"):
        read(LABELS + "party/é.jpg\n0\n")


def test_reading_needs_no_torch():
    code = "import sys, facedet_fast.datasets; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
