import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

import facedet_fast
from facedet_fast import Detections, box_iou, set_num_threads
from facedet_fast.detector import Detector
from facedet_fast.windows.octaves import to_tensor

# In the sample photograph, from under the cap's peak to the chin.
FACE = np.array([170, 125, 355, 335], np.float32)


def assert_finds_only(faces, box):
    assert len(faces) == 1
    assert box_iou(faces.boxes, np.array([box], np.float32)).item() > 0.6


def assert_same(faces, expected):
    np.testing.assert_array_equal(faces.boxes, expected.boxes)
    np.testing.assert_array_equal(faces.scores, expected.scores)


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


def test_min_face_reaches_smaller_faces_with_the_window_model(portrait):
    small = portrait.resize((46, 54))
    assert len(Detector("window")(small)) == 0
    assert_finds_only(Detector("window", min_face=16)(small), FACE * 0.09)


def on_a_wall(portrait, zoom):
    resized = portrait.resize([round(side * zoom) for side in portrait.size])
    wall = Image.new("RGB", (resized.width + 200, resized.height + 200), "grey")
    wall.paste(resized, (100, 100))
    return wall


@pytest.mark.parametrize("zoom", [0.075, 0.09, 0.13, 0.6, 0.95, 1.1, 3.5, 4.2])
def test_finds_faces_from_sixteen_pixels_and_across_levels(portrait, zoom):
    assert_finds_only(Detector()(on_a_wall(portrait, zoom)), FACE * zoom + 100)


@pytest.mark.parametrize("zoom", [0.06, 0.065, 0.07])
def test_faces_from_twelve_pixels_are_the_best_box_but_may_score_low(portrait, zoom):
    faces = Detector(threshold=0.1)(on_a_wall(portrait, zoom))
    assert_finds_only(Detections(faces.boxes[:1], faces.scores[:1]), FACE * zoom + 100)


@pytest.mark.parametrize("min_face", [6, 12.5, 30, 48, 100])
def test_min_face_keeps_boxes_in_the_images_pixels(portrait, min_face):
    assert_finds_only(Detector(min_face=min_face)(portrait), FACE)


@pytest.mark.parametrize("min_face", [1e3, 1e30])
def test_min_face_beyond_the_image(portrait, min_face):
    assert len(Detector(min_face=min_face)(portrait)) == 0


def test_threshold_only_cuts_the_descending_list(weights, portrait):
    pair = Image.new("RGB", (700, 600))
    pair.paste(portrait)
    pair.paste(portrait.resize((90, 105)), (560, 200))
    everything = Detector(weights, threshold=0)(pair)
    assert len(everything) >= 2
    assert (np.diff(everything.scores) <= 0).all()
    best = Detector(weights, threshold=float(everything.scores[1]))(pair)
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


def test_threads_and_changing_sizes_give_a_fresh_detectors_results(detector, weights, portrait):
    pictures = [portrait.resize((200 + 37 * step, 230 + 43 * step)) for step in range(5)]
    expected = [Detector(weights)(picture) for picture in pictures]
    with ThreadPoolExecutor(5) as pool:
        for faces, serial in zip(pool.map(detector, pictures * 4), expected * 4, strict=True):
            assert_same(faces, serial)


def test_pickling_keeps_the_settings(weights, portrait):
    original = Detector(weights, threshold=0.1, min_face=30)
    assert_same(pickle.loads(pickle.dumps(original))(portrait), original(portrait))


@pytest.mark.parametrize(
    ("name", "value"),
    [("threshold", 50), ("threshold", np.nan), ("min_face", 0), ("min_face", np.inf)],
)
def test_bad_settings_are_named(name, value):
    with pytest.raises(ValueError, match=f"{name} must be .* got {value}"):
        Detector(**{name: value})


def test_min_face_may_not_enlarge_past_the_pixel_limit():
    with pytest.raises(ValueError, match="min_face=6 would enlarge this 8000x7900"):
        Detector(min_face=6)(np.zeros((7900, 8000), np.uint8))


def test_a_list_gives_each_images_own_result_in_order(portrait):
    set_num_threads(3)
    pictures = [portrait.resize((100 + 9 * step, 120 + 7 * step)) for step in range(20)]
    detector = Detector()
    for faces, picture in zip(detector(pictures), pictures, strict=True):
        assert_same(faces, detector(picture))
    with pytest.raises(ValueError, match="image bytes: not an image"):
        detector([*pictures, b"text", *pictures])


def test_one_unread_picture_may_be_listed_many_times(portrait, tmp_path):
    set_num_threads(4)
    portrait.save(tmp_path / "portrait.png")
    with Image.open(tmp_path / "portrait.png") as unread:
        for faces in Detector()([unread] * 8):
            assert_finds_only(faces, FACE)


def run_python(code):
    environment = {**os.environ, "PYTHONPATH": str(Path(facedet_fast.__file__).parents[1])}
    start = "import os, sys, numpy, facedet_fast; from PIL import Image\n"
    command = [sys.executable, "-c", start + code]
    return subprocess.check_output(command, env=environment, text=True, timeout=120)


def test_runs_without_torch_and_in_a_forked_child(portrait, tmp_path):
    portrait.save(tmp_path / "portrait.jpg")
    printed = run_python(f"""
facedet_fast.set_num_threads(2)
detector, path = facedet_fast.Detector(), {str(tmp_path / "portrait.jpg")!r}
before = detector(path).boxes
if os.fork() == 0:
    found = [detector(path), *detector([path] * 3)]
    os._exit(any((faces.boxes != before).any() for faces in found))
print(len(before), os.wait()[1], "torch" in sys.modules)
""")
    assert printed.split() == ["1", "0", "False"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's peak memory")
def test_fifty_megapixels_take_under_a_gigabyte(portrait, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    large = portrait.rotate(180).resize((6528, 7650), Image.Resampling.BILINEAR)
    large.save(tmp_path / "large.jpg", exif=exif)
    printed = run_python(f"""
faces = facedet_fast.Detector()({str(tmp_path / "large.jpg")!r})
print(*faces.boxes.ravel(), open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
""")
    *box, kilobytes = map(float, printed.split())
    assert_finds_only(Detections(np.float32(box).reshape(-1, 4), box[::4]), FACE * 12.75)
    assert kilobytes < 1e6
