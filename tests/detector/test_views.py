import io

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from facedet_fast import Detections, Detector, box_iou, set_num_threads
from facedet_fast.detector.views import merge_turns
from facedet_fast.images import load_pixels
from facedet_fast.images.reducing import load_reduced


def turned(points, turns, width, height):
    for _ in range(turns):
        points = np.stack([points[..., 1], width - points[..., 0]], -1)
        width, height = height, width
    return points


def turned_faces(faces, turns, size):
    corners = np.sort(turned(faces.boxes.reshape(-1, 2, 2), turns, *size), axis=1)
    points = None if faces.landmarks is None else turned(faces.landmarks, turns, *size)
    return Detections(corners.reshape(-1, 4), faces.scores, points)


@pytest.mark.parametrize("turns", range(4))
def test_a_turned_face_is_found_once_with_turned_landmarks(weights, detector, portrait, turns):
    small = portrait.reduce(3)
    expected = turned_faces(detector(small), turns, small.size)
    tensor = torch.tensor(np.rot90(small, turns).copy()).permute(2, 0, 1)
    (face,) = Detector(weights, orientations="any")(tensor)
    assert box_iou(face.box[None].numpy(), expected.boxes).item() > 0.99
    if weights == "single-stage":
        np.testing.assert_allclose(face.landmarks, expected.landmarks[0], atol=1e-3)


def test_each_way_up_in_one_image_and_a_threshold_that_only_cuts(portrait):
    square = portrait.crop((0, 0, 512, 512)).reduce(4)
    row = np.hstack([np.rot90(square, turns) for turns in range(4)])
    faces = Detector(orientations="any")(row)
    assert len(faces) == 4
    leftmost_first = faces[np.argsort(faces.boxes[:, 0])].landmarks
    down = leftmost_first[:, 3:].mean(1) - leftmost_first[:, :2].mean(1)
    directions = np.round(down / np.linalg.norm(down, axis=1, keepdims=True))
    assert directions.tolist() == [[0, 1], [1, 0], [0, -1], [-1, 0]]
    everything = Detector(orientations="any", threshold=0.01)(row)
    assert (np.diff(everything.scores) <= 0).all()
    np.testing.assert_array_equal(everything.boxes[:4], faces.boxes)


@pytest.mark.parametrize(("upright_score", "speaker"), [(0.6, 0), (0.3, 2)])
def test_the_view_in_which_a_face_is_upright_speaks_for_it(upright_score, speaker):
    points = np.float32([[[13, 14], [17, 14], [15, 16], [13, 18], [17, 18]]])
    box, size, views = np.float32([[10, 10, 20, 22]]), (100, 50), []
    for turns, score in enumerate([upright_score, 0.7, 0.9, 0.7]):
        seen = Detections(box + turns / 4, np.float32([score]), points + turns / 4)
        views.append(turned_faces(seen, turns, size))
    (face,) = merge_turns(views, *size, threshold=0.8)
    assert face.score == np.float32(0.9)
    np.testing.assert_array_equal(face.landmarks, points[0] + speaker / 4)


def test_bad_orientations_are_named():
    with pytest.raises(ValueError, match=r"orientations must be .* got 'all'"):
        Detector(orientations="all")


def as_jpeg(picture, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    picture.save(file := io.BytesIO(), "JPEG", exif=exif, quality=98)
    return file


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("most", "factor"), [(1.9, 1), (3.9, 2), (4, 4), (50, 8)])
def test_reduced_pixels_lie_where_their_placement_says(orientation, most, factor):
    stored = Image.new("L", (97, 67))
    stored.paste(255, (16, 24, 40, 56))
    file = as_jpeg(stored, orientation)
    reduced, whole = load_reduced(file, most), load_pixels(file)
    placement = reduced.placement
    assert (placement.height, placement.width, placement.factor) == (*whole.shape[:2], factor)

    def bright(pixels):
        return np.reshape(Image.fromarray(pixels[..., 0] > 128).getbbox(), (2, 2))

    np.testing.assert_array_equal(placement.origin + factor * bright(reduced.pixels), bright(whole))


@pytest.mark.parametrize("size", [(1, 1), (3, 40), (9, 9), (15, 200)])
def test_a_tiny_jpeg_keeps_its_size(size):
    placement = load_reduced(as_jpeg(Image.new("RGB", size), 1), 8).placement
    assert (placement.width, placement.height) == size


@pytest.mark.parametrize("min_face", [30, 100])
def test_a_reduced_jpeg_gives_the_faces_of_the_whole_one(portrait, min_face):
    file = as_jpeg(portrait.crop((0, 0, 505, 593)).rotate(90, expand=True), 6)
    detector = Detector(min_face=min_face)
    faces, expected = detector(file), detector(load_pixels(file))
    assert box_iou(faces.boxes, expected.boxes).item() > 0.9
    assert np.abs(faces.landmarks - expected.landmarks).mean() < min_face / 12


def test_one_open_file_may_be_listed_many_times(portrait):
    set_num_threads(4)
    assert [len(faces) for faces in Detector()([as_jpeg(portrait, 1)] * 8)] == [1] * 8
