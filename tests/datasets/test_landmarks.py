import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from facedet_fast.datasets import read_dataset

POINTS = np.array([[30, 30], [50, 30], [40, 40], [32, 50], [48, 50]], float)
NONE = np.full((5, 2), np.nan)


def numbers(table):
    return " ".join(map(str, np.ravel(table)))


def flagged(points, flag):
    return np.column_stack([points, np.broadcast_to(flag, len(points))])


def read_coco(write, annotations, names=(), **image):
    document = {
        "images": [{"id": 1, "file_name": "a.jpg", **image}],
        "categories": [{"id": 1, "name": "face", "keypoints": list(names)}],
        "annotations": [
            {"image_id": 1, "bbox": [20 + index, 20, 40, 40], **annotation}
            for index, annotation in enumerate(annotations)
        ],
    }
    write("labels.json", json.dumps(document))
    return read_dataset(Path("labels.json"))[0]


def keypoints(points, visibility=2):
    return {"keypoints": flagged(points, visibility).ravel().tolist()}


RETINAFACE = (
    f"# event/a.jpg\n20 20 40 40 {numbers(flagged(POINTS, 0))} 0.9\n"
    f"90 20 40 40 {numbers([-1.0] * 15)} 0.1\n5 5 9 9\n# event/empty.jpg\n"
)


@pytest.mark.parametrize("labels", ["train/label.txt", "train", "."])
def test_retinaface_in_its_own_layout(write, labels):
    write("train/label.txt", RETINAFACE)
    write("train/images/event/a.jpg")
    write("train/images/event/empty.jpg")
    first, empty = read_dataset(Path(labels))
    assert first.boxes.tolist() == [[20, 20, 60, 60], [90, 20, 130, 60], [5, 5, 14, 14]]
    assert first.landmarks.dtype == np.float32
    assert_array_equal(first.landmarks, [POINTS, NONE, NONE])
    assert empty.landmarks.shape == (0, 5, 2)


@pytest.mark.parametrize("images", ["wider", "wider/WIDER_train", "wider/WIDER_train/images"])
def test_retinaface_takes_flags_from_the_wider_root_of_its_images(write, images):
    write("points.txt", RETINAFACE)
    write("wider/WIDER_train/images/event/a.jpg")
    write("wider/WIDER_train/images/event/empty.jpg")
    write(
        "wider/wider_face_split/wider_face_train_bbx_gt.txt",
        "event/absent.jpg\n0\nevent/a.jpg\n2\n90 20 40 40 0 0 0 1 0 0\n20 20 40 40 2 0 0 0 0 0\n",
    )
    photograph = read_dataset(Path("points.txt"), Path(images))[0]
    assert photograph.ignored.tolist() == [False, True, False]
    assert photograph.attributes["blur"].tolist() == [2, 0, 0]


def test_retinaface_without_points_or_with_a_short_line(write):
    write("a.jpg")
    write("label.txt", "# a.jpg\n1 2 3 4\n")
    assert read_dataset(Path("label.txt"))[0].landmarks is None
    write("label.txt", "# a.jpg\n1 2 3 4 5 6 0\n")
    with pytest.raises(ValueError, match=r"label.txt:2: expected `x y w h`"):
        read_dataset(Path("label.txt"))


def test_coco_keypoints_with_missing_points(write):
    write("a.jpg")
    annotations = [keypoints(POINTS, [2, 1, 0, 2, 2]), {}, keypoints(POINTS * 0, 0)]
    partial = np.where([[0], [0], [1], [0], [0]], np.nan, POINTS)
    photograph = read_coco(write, annotations)
    assert_array_equal(photograph.landmarks, [partial, NONE, NONE])
    assert photograph.scores is None
    assert read_coco(write, [{}]).landmarks is None
    with pytest.raises(ValueError, match=r'annotations\[0\]: expected "keypoints"'):
        read_coco(write, [{"keypoints": [1, 2]}])


@pytest.mark.parametrize("order", [[2, 0, 1, 3, 4], [2, 1, 0, 4, 3]])
def test_names_find_the_points_and_the_faces_say_which_side_is_left(write, order):
    write("a.jpg")
    names = ["nose", "left_eye", "right_eye", "mouth_left", "mouth_right", "left_eyebrow"]
    upside_down = 80 - POINTS
    faces = [keypoints([*points[order], (9, 9)]) for points in (POINTS, upside_down, upside_down)]
    assert_array_equal(read_coco(write, faces, names).landmarks, [POINTS, upside_down, upside_down])


def test_68_points_give_five(write):
    write("a.jpg")
    points = np.ones((68, 2))
    points[36:42], points[42:48], points[[30, 48, 54]] = POINTS[0], POINTS[1], POINTS[2:]
    points[[36, 39], 0] += -3, 3
    assert_allclose(read_coco(write, [keypoints(points)]).landmarks, [POINTS])


def test_landmarks_are_scaled_and_turned_with_their_boxes(write):
    write("a.jpg")
    scaled = read_coco(write, [keypoints(POINTS)], width=400, height=200)
    assert_allclose(scaled.landmarks, [POINTS / 2])
    write("a.jpg", orientation=6)
    stored = np.column_stack([POINTS[:, 1], 100 - POINTS[:, 0]])
    assert_allclose(
        read_coco(write, [keypoints(stored)], width=200, height=100).landmarks, [POINTS]
    )


def test_coco_scores_are_soft_labels(write):
    write("a.jpg")
    annotations = [{"score": 0.75}, {"score": 0.25, "iscrowd": 1}, {"iscrowd": 1}, {}]
    photograph = read_coco(write, annotations)
    assert_array_equal(photograph.scores, np.float32([0.75, 0.25, np.nan, 1]), strict=True)
    assert photograph.ignored.tolist() == [False, True, True, False]
    assert read_coco(write, [{"score": 0.5}, {"score": 87}]).scores is None


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize("values", [2, 3])
def test_yolo_pose(write, declared, values):
    write("images/a.jpg")
    points = flagged(POINTS / (200, 100), 2)[:, :values]
    missing = np.full((5, values), -1 if values == 2 else 0)
    lines = [
        f"0 .2 .4 .2 .4 {numbers(points)}",
        f"0 .6 .4 .2 .4 {numbers(missing)}",
        "0 .8 .8 .1 .1",
    ]
    write("labels/a.txt", "\n".join(lines))
    if declared:
        write("data.yaml", f"names: [face]\nkpt_shape: [5, {values}]\nflip_idx: [1, 0, 2, 4, 3]")
    assert_allclose(read_dataset(Path())[0].landmarks, [POINTS, NONE, NONE], rtol=1e-6)


def test_five_yolo_points_that_pair_differently_need_names(write):
    write("images/a.jpg")
    write("labels/a.txt", f"0 .2 .4 .2 .4 {numbers(POINTS[[2, 0, 1, 3, 4]] / (200, 100))}")
    settings = "names: [face]\nkpt_shape: [5, 2]\nflip_idx: [0, 2, 1, 4, 3]\n"
    write("data.yaml", settings)
    assert read_dataset(Path())[0].landmarks is None
    write("data.yaml", settings + "kpt_names:\n  0: [nose, eye1, eye2, mouth1, mouth2]")
    assert_allclose(read_dataset(Path())[0].landmarks, [POINTS], rtol=1e-6)
