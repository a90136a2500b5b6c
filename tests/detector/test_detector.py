import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from facedet_fast import box_iou, share_features
from facedet_fast.detector import Detector
from facedet_fast.detector.networks import STRIDE, WINDOW
from facedet_fast.detector.octaves import to_tensor
from facedet_fast.detector.weights import load_network
from facedet_fast.reference import window_scores

# In the sample photograph, from under the cap's peak to the chin.
FACE = np.array([170, 125, 355, 335], np.float32)


def assert_finds_only(faces, box):
    assert len(faces) == 1
    assert box_iou(faces.boxes, np.array([box], np.float32)).item() > 0.6


def assert_same(faces, expected):
    np.testing.assert_array_equal(faces.boxes, expected.boxes)
    np.testing.assert_array_equal(faces.scores, expected.scores)


def test_shared_features_give_the_shipped_networks_scores_and_offsets(portrait):
    network, image = load_network(), to_tensor(portrait.resize((96, 112)))[None]
    shared, looped = share_features(network, WINDOW, STRIDE)(image), window_scores(network, image)
    torch.testing.assert_close(shared[:, 0].sigmoid(), looped[:, 0].sigmoid(), atol=1e-5, rtol=0)
    torch.testing.assert_close(shared[:, 1:], looped[:, 1:], atol=1e-5, rtol=0)


def test_shared_features_differ_from_the_shipped_networks_logits_only_by_rounding(portrait):
    network, image = load_network().double(), to_tensor(portrait.resize((64, 75)))[None].double()
    shared = share_features(network, WINDOW, STRIDE)(image)
    torch.testing.assert_close(shared, window_scores(network, image), atol=1e-11, rtol=0)


@pytest.mark.parametrize("zoom", [0.2, 0.27, 0.35, 0.5, 0.8, 1, 2])
def test_finds_the_face_at_any_size(detector, portrait, zoom):
    resized = portrait.resize([round(side * zoom) for side in portrait.size])
    assert_finds_only(detector(resized), FACE * zoom)


def test_a_face_that_fills_a_large_photograph_is_found_once(detector, portrait):
    left, top, zoom = 112, 117, 4000 / 300
    large = portrait.resize((4000, 3000), box=(left, top, left + 300, top + 225))
    assert_finds_only(detector(large), (FACE - [left, top, left, top]) * zoom)


def test_boxes_stay_inside_the_image(detector, portrait):
    faces = detector(portrait.crop((190, 0, 512, 320)))
    assert_finds_only(faces, [0, 125, 165, 320])
    assert faces.boxes.min() >= 0
    assert faces.boxes[0, 3] <= 320


def test_min_face_reaches_smaller_faces(detector, portrait):
    small = portrait.resize((46, 54))
    assert len(detector(small)) == 0
    assert_finds_only(Detector(min_face=16)(small), FACE * 0.09)


def test_threshold_only_cuts_the_descending_list(portrait):
    pair = Image.new("RGB", (700, 600))
    pair.paste(portrait)
    pair.paste(portrait.resize((90, 105)), (560, 200))
    everything = Detector(threshold=0)(pair)
    assert len(everything) >= 2
    assert (np.diff(everything.scores) <= 0).all()
    best = Detector(threshold=float(everything.scores[1]))(pair)
    np.testing.assert_array_equal(best.boxes, everything.boxes[:1])


def test_a_sideways_jpeg_gives_the_upright_faces(detector, portrait, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    portrait.rotate(90, expand=True).save(tmp_path / "顔 é.jpg", exif=exif)
    assert_finds_only(detector(tmp_path / "顔 é.jpg"), FACE)


@pytest.mark.parametrize(
    ("mode", "suffix"), [("L", "jpg"), ("RGBA", "png"), ("P", "gif"), ("CMYK", "jpg")]
)
def test_other_colour_modes(detector, portrait, tmp_path, mode, suffix):
    path = tmp_path / f"portrait.{suffix}"
    portrait.convert(mode).save(path)
    assert_finds_only(detector(str(path)), FACE)


def test_sixteen_bit_grey(detector, portrait, tmp_path):
    grey = np.asarray(portrait.convert("L"))
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    assert_same(detector(tmp_path / "deep.png"), detector(grey))


def test_arrays_give_arrays_and_tensors_give_tensors(detector, portrait):
    from_array, from_tensor = detector([np.asarray(portrait), to_tensor(portrait)])
    assert isinstance(from_array.boxes, np.ndarray)
    assert isinstance(from_tensor.boxes, torch.Tensor)
    assert_same(from_tensor, from_array)
    assert_same(detector(np.asarray(portrait)[..., ::-1], bgr=True), from_array)


@pytest.mark.parametrize("shape", [(1, 1), (10, 800), (800, 10), (20, 20), (33, 800), (200, 200)])
def test_an_image_without_faces(detector, shape):
    faces = detector(np.random.default_rng(0).integers(0, 256, (*shape, 3), dtype=np.uint8))
    assert faces.boxes.shape == (0, 4)
    assert faces.scores.shape == (0,)


def test_threads_and_changing_sizes_give_a_fresh_detectors_results(detector, portrait):
    pictures = [portrait.resize((200 + 37 * step, 230 + 43 * step)) for step in range(5)]
    expected = [Detector()(picture) for picture in pictures]
    with ThreadPoolExecutor(5) as pool:
        for faces, serial in zip(pool.map(detector, pictures * 4), expected * 4, strict=True):
            assert_same(faces, serial)


def test_pickling_keeps_the_settings(portrait):
    original = Detector(threshold=0.1, min_face=30)
    assert_same(pickle.loads(pickle.dumps(original))(portrait), original(portrait))


@pytest.mark.parametrize(
    ("name", "value"), [("threshold", 50), ("threshold", np.nan), ("min_face", 0)]
)
def test_bad_settings_are_named(name, value):
    with pytest.raises(ValueError, match=f"{name} must be .* got {value}"):
        Detector(**{name: value})


def test_min_face_may_not_enlarge_past_the_pixel_limit():
    with pytest.raises(ValueError, match="min_face=12 would enlarge this 5000x4100"):
        Detector(min_face=12)(Image.new("RGB", (5000, 4100)))
