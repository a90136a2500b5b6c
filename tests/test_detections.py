import numpy as np
import pytest
import torch

from facedet_fast import Detections, Face

BOXES = np.arange(12, dtype=np.float32).reshape(3, 4)
SCORES = np.float32([0.75, 0.5, 0.25])
POINTS = np.arange(30, dtype=np.float32).reshape(3, 5, 2)


@pytest.fixture(params=[np.array, torch.tensor])
def faces(request):
    return Detections(*map(request.param, (BOXES, SCORES, POINTS)))


def test_iterating_and_integers_give_faces(faces):
    assert [face.score for face in faces] == [0.75, 0.5, 0.25]
    assert [face.score for face in reversed(faces)] == [0.25, 0.5, 0.75]
    for key in 2, -1, np.int64(2), faces.scores.argmin():
        face = faces[key]
        assert (type(face), type(face.score), type(face.box)) == (Face, float, type(faces.boxes))
        assert face.box.tolist() == BOXES[2].tolist()
        assert face.landmarks.tolist() == POINTS[2].tolist()


@pytest.mark.parametrize(
    ("key", "chosen"),
    [
        (slice(2), [0, 1]),
        (slice(None, None, -1), [2, 1, 0]),
        ([True, False, True], [0, 2]),
        (np.array([False, True, False]), [1]),
        (torch.tensor([False, False, False]), []),
        (torch.tensor([1]), [1]),
        ([2, 0], [2, 0]),
        ([], []),
    ],
)
def test_slices_masks_and_indices_give_detections(faces, key, chosen):
    for given, whole in zip(vars(faces[key]).values(), (BOXES, SCORES, POINTS), strict=True):
        assert type(given) is type(faces.boxes)
        np.testing.assert_array_equal(given, whole[chosen])


def test_a_mask_of_one_face_is_no_integer(faces):
    assert len(faces[:1][torch.tensor([False])]) == 0


def test_without_landmarks():
    faces = Detections(BOXES, SCORES)
    assert faces[0].landmarks is faces[:1].landmarks is None


@pytest.mark.parametrize("key", [3, -4, [True], (0, 1), None, True, "boxes", 0.5])
def test_a_bad_index(faces, key):
    with pytest.raises(IndexError):
        faces[key]
