import io

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from facedet_fast import Detections, Detector, align_faces, reference, set_num_threads
from facedet_fast.alignment import template
from facedet_fast.reports.sample import sample_photograph

LAYOUTS = {
    "packed": lambda pixels: pixels,
    "four channels": lambda pixels: np.dstack([pixels, pixels[..., 0]])[..., :3],
    "planes": lambda pixels: pixels.transpose(2, 0, 1).copy().transpose(1, 2, 0),
    "reversed channels": lambda pixels: pixels[..., ::-1],
    "upside down": lambda pixels: pixels[::-1],
    "mirrored": lambda pixels: pixels[:, ::-1],
}


def faces_at(centre, scale, angle=0.0, size=112):
    """One face whose crop has `scale` image pixels to each of its own."""
    points = (template(size) - size / 2) @ [1, 1j] * scale * np.exp(1j * angle) + complex(*centre)
    return with_landmarks(np.stack([points.real, points.imag], -1)[None])


def with_landmarks(landmarks):
    return Detections(np.zeros((len(landmarks), 4)), np.ones(len(landmarks)), landmarks)


@settings(max_examples=120)
@given(
    shape=st.tuples(st.integers(1, 300), st.integers(1, 300)),
    layout=st.sampled_from(list(LAYOUTS)),
    size=st.sampled_from([1, 7, 16, 33, 112]),
    seed=st.integers(0, 2**32),
)
def test_it_agrees_with_the_reference(run_cpu, shape, layout, size, seed):
    random = np.random.default_rng(seed)
    pixels = LAYOUTS[layout](random.integers(0, 256, (*shape, 3), np.uint8))
    points = []
    for _ in range(3):
        centre, scale = random.uniform(-0.3, 1.3, 2) * shape[::-1], random.lognormal(0.5, 1.5)
        exact = faces_at(centre, scale, random.uniform(0, 7), size).landmarks[0]
        points.append(exact + random.normal(0, scale * size / 30, (5, 2)))
    arguments = pixels.copy(), np.array(points), template(size)
    expected = reference.align_faces(*map(torch.tensor, arguments), size)
    # Four roundings to bytes, and a position to 1/256 of a pixel on each axis, lose 0.5 each.
    crops = align_faces(pixels, with_landmarks(np.array(points)), size)
    assert np.abs(crops - expected.numpy()).max() <= 3


def test_landmarks_on_the_template_copy_the_pixels(run_cpu):
    pixels = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)
    (crop,) = align_faces(pixels, faces_at((66, 76), 1))
    np.testing.assert_array_equal(crop, pixels[20:132, 10:122])


@pytest.mark.parametrize("scale", [1.6, 2.3, 5, 9.7])
def test_fine_detail_does_not_alias(run_cpu, scale):
    squares = (np.indices((1600, 1600)).sum(0) % 2 * 255).astype(np.uint8)
    crop = align_faces(squares, faces_at((800, 800), scale, 0.3))
    assert np.abs(crop - 127.5).max() < 8


@pytest.mark.parametrize("scale", [3, 127, 128, 150])
def test_white_stays_white(run_cpu, scale):
    white = np.broadcast_to(np.uint8(255), (1000, 1000, 3))
    assert align_faces(white, faces_at((500, 500), scale, size=2), 2).min() == 255


def test_a_detected_face_is_found_again_on_the_template():
    picture, detector = sample_photograph().rotate(15), Detector()
    (crop,) = align_faces(picture, detector(picture))
    assert np.abs(detector(crop)[0].landmarks - template(112)).mean() < 4


def test_every_kind_of_image_and_any_threads_give_the_same_crops():
    picture = sample_photograph()
    pixels, faces = np.array(picture), Detector()(picture)[[0] * 9]
    picture.save(file := io.BytesIO(), "BMP")
    set_num_threads(1)
    crops = align_faces(pixels, faces)
    set_num_threads(3)
    np.testing.assert_array_equal(align_faces(file, faces), crops)
    np.testing.assert_array_equal(align_faces(picture, faces[0]), crops[0])
    np.testing.assert_array_equal(align_faces(pixels[..., ::-1], faces, bgr=True), crops[..., ::-1])
    tensors = Detections(*map(torch.tensor, vars(faces).values()))
    from_tensor = align_faces(torch.tensor(pixels).permute(2, 0, 1), tensors)
    assert torch.equal(from_tensor, torch.tensor(crops))


@pytest.mark.parametrize(
    ("faces", "size", "error", "message"),
    [
        (Detections(np.zeros((1, 4)), np.ones(1)), 112, ValueError, "no landmarks"),
        (with_landmarks(np.zeros((1, 68, 2))), 112, ValueError, r"\[K,5,2\], got \[1, 68, 2\]"),
        (with_landmarks(np.ones((1, 5, 2))), 112, ValueError, "face 0 coincide"),
        (faces_at((np.nan, 0), 1), 112, ValueError, "not finite"),
        (faces_at((0, 0), 1e30), 112, ValueError, "not finite"),
        (np.zeros((1, 5, 2)), 112, TypeError, "Detections or a Face, got ndarray"),
        (faces_at((0, 0), 1), 0, ValueError, "size must be at least 1"),
        (faces_at((0, 0), 1), 10**6, ValueError, "size must be at most"),
        (faces_at((0, 0), 1), 112.0, TypeError, "size must be an integer"),
    ],
)
def test_bad_arguments_are_named(faces, size, error, message):
    with pytest.raises(error, match=message):
        align_faces(np.zeros((9, 9), np.uint8), faces, size)
