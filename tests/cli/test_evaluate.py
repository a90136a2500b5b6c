import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

from facedet_fast import Detector
from facedet_fast.cli import main
from tests.evaluation.scenes import as_coco, found, photograph, pycocotools_ap

FACE, OTHER, NOWHERE = [85, 55, 178, 164], [10, 200, 50, 240], [200, 240, 240, 280]
IMAGES = Path("wider/WIDER_val/images/0--Event")
SAVED = "wider", "--detections", "saved.jsonl"


def cells(*items):
    column = np.empty((len(items), 1), object)
    for at, item in enumerate(items):
        column[at, 0] = item
    return column


def save_lines(**boxes):
    lines = [
        {
            "path": f"/elsewhere/0--Event/{name}.jpg",
            "faces": [{"box": box, "score": score} for box, score in faces],
        }
        for name, faces in boxes.items()
    ]
    Path("saved.jsonl").write_text("\n".join(map(json.dumps, lines)))


@pytest.fixture(autouse=True)
def wider(photos):
    """Two portraits. `a` has a second label, which only the hard list counts."""
    for folder in IMAGES, Path("wider/wider_face_split"), Path("wider/ground_truth"):
        folder.mkdir(parents=True)
    for name in "a.jpg", "b.jpg":
        (IMAGES / name).write_bytes((photos / "a/one.JPG").read_bytes())
    face, other = "85 55 93 109 0 0 0 0 0 0\n", "10 200 40 40 2 0 0 0 0 0\n"
    labels = f"0--Event/a.jpg\n2\n{face}{other}0--Event/b.jpg\n1\n{face}"
    Path("wider/wider_face_split/wider_face_val_bbx_gt.txt").write_text(labels)
    for level, in_a, in_b in ("easy", [1], []), ("medium", [1], [1]), ("hard", [1, 2], [1]):
        lists = {
            "file_list": cells(cells("absent", "b", "a")),
            "face_bbx_list": cells(cells(np.ones((1, 4)), np.ones((1, 4)), np.ones((2, 4)))),
            "gt_list": cells(cells(*(np.reshape(kept, (-1, 1)) for kept in ([1], in_b, in_a)))),
        }
        savemat(f"wider/ground_truth/wider_{level}_val.mat", lists)
    save_lines(a=[(OTHER, 0.9), (NOWHERE, 0.6), (FACE, 0.3)])


@pytest.fixture
def as_json(capsys):
    def run(*arguments):
        assert main(["evaluate", *map(str, arguments), "--json"]) == 0
        return json.loads(capsys.readouterr().out, parse_constant=pytest.fail)

    return run


def test_saved_detections_on_a_wider_root(as_json):
    result = as_json(*SAVED, "--precision", 0.6, "--recall", 0.9)
    assert result["ap"]["wider"] == pytest.approx({"easy": 1 / 2, "medium": 1 / 4, "hard": 5 / 9})
    assert result["threshold"] is None
    assert (result["hits"], result["misses"], result["false_alarms"]) == (2, 1, 1)
    assert result["ap"]["coco"]["small"] is None
    assert result["thresholds"]["for_precision"]["hits"] == 2
    assert result["thresholds"]["for_recall"] is None
    assert as_json(*SAVED, "--threshold", 0.6)["hits"] == 1


def test_coco_labels_give_the_ap_of_pycocotools(as_json):
    photographs = [photograph([FACE, OTHER], [1], "a.jpg"), photograph([FACE], path="b.jpg")]
    detections = [found([OTHER, NOWHERE, FACE], [0.9, 0.6, 0.3]), found([])]
    labels, results = as_coco(photographs, detections)
    Path("coco.json").write_text(json.dumps(labels))
    ap = as_json("coco.json", "--images", IMAGES, *SAVED[1:])["ap"]
    ours = np.array(list(ap["coco"].values()), float)
    np.testing.assert_allclose(ours, pycocotools_ap(labels, results), 0, 1e-9)
    assert ap["wider"] is None


def test_our_detector_scores_as_its_saved_detections_do(as_json, capsys):
    live = as_json("wider")
    assert (live["threshold"], live["hits"], live["misses"]) == (Detector().threshold, 2, 1)
    main(["detect", str(IMAGES), "--json", "--threshold", "0.02"])
    Path("saved.jsonl").write_text(capsys.readouterr().out)
    saved = as_json(*SAVED, "--threshold", live["threshold"])
    assert (saved["detections"], saved["f1"]) == (live["detections"], live["f1"])
    assert saved["ap"]["wider"] == pytest.approx(live["ap"]["wider"])


def test_tables_and_page_keep_names_as_text(capsys):
    Path("groups.csv").write_text("file,<i>kind\na.jpg,<b>[red]\nb.jpg,$1^^-$5\n")
    assert main(["evaluate", *SAVED, "--groups", "groups.csv", "--report", "out/page.html"]) == 0
    printed, page = capsys.readouterr().out, Path("out/page.html").read_text()
    for expected in "VOC 11-point", "Recall by blur", "Precision by <i>kind", "<b>[red]":
        assert expected in printed
    assert (page.count("<svg"), page.count("<img"), page.count(">$1^^-$5<")) == (2, 2, 3)
    assert "<b>" not in page
    assert "<i>" not in page


@pytest.mark.parametrize("labels", ["1\n85 55 93 109", "0"])
def test_a_report_without_detections_or_faces(as_json, labels):
    Path("labels.txt").write_text(f"a.jpg\n{labels}\n")
    save_lines()
    result = as_json("labels.txt", "--images", IMAGES, *SAVED[1:], "--report", "page.html")
    assert (result["precision"], result["misses"]) == (None, int(labels[0]))
    assert "not reached" in Path("page.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--report", "saved.jsonl"], "saved.jsonl: already exists"),
        (["--precision", "95"], "--precision must be between 0 and 1"),
        (["--threshold", "nan"], "--threshold must be a finite number"),
        (["--weights", "window"], "not for --detections"),
        (["--groups", "none.csv"], "none.csv: No such file"),
    ],
)
def test_bad_options(capsys, options, message):
    assert main(["evaluate", *SAVED, *options]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("path", "text", "message"),
    [
        ("saved.jsonl", '{"path": "z.jpg", "faces": []}', "jsonl:1: 'z.jpg' is not a photograph"),
        ("wider/wider_face_split/wider_face_val_bbx_gt.txt", "0--Event/a.jpg\n1\n1 2 x", "txt:3:"),
        ("wider/wider_face_split/wider_face_val_bbx_gt.txt", "0--Event/a.jpg\n0", "lists 2 faces"),
        ("wider/ground_truth/wider_hard_val.mat", "damaged", "not one of WIDER's official lists"),
    ],
)
def test_bad_files(capsys, path, text, message):
    Path(path).write_text(text)
    assert main(["evaluate", *SAVED]) == 1
    assert message in capsys.readouterr().err


def test_scoring_imports_neither_torch_nor_matplotlib():
    script = (
        f"import sys; from facedet_fast.cli import main; assert main({['evaluate', *SAVED]}) == 0\n"
        "assert not {'torch', 'matplotlib'} & set(sys.modules)"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr
