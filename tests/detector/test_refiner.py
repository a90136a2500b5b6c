"""The refiner's kernels against naive PyTorch, and what a refined detector promises."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from facedet_fast import Detections, _core, box_iou, set_num_threads
from facedet_fast.detector import Detector, reference
from facedet_fast.detector.architecture import default_model, default_refiner
from facedet_fast.detector.networks import load_network
from facedet_fast.detector.refining import RefinerDecoder, refiner_plan
from facedet_fast.detector.weights import model_of, read_weights, write_weights
from facedet_fast.graph.cpu import CpuNetwork, byte_sum_bits
from facedet_fast.reference.regions import cut_regions, regions_around

LAYOUTS = {
    "packed": lambda rgb: rgb,
    "bgr": lambda rgb: rgb[..., ::-1].copy()[..., ::-1],
    "rgbx": lambda rgb: np.dstack([rgb, rgb[..., :1]])[..., :3],
    "planar": lambda rgb: rgb.transpose(2, 0, 1).copy().transpose(1, 2, 0),
    "turned": lambda rgb: np.rot90(np.rot90(rgb).copy(), -1),
}


def random_boxes(rng, count, reach):
    """From under a pixel to twice `reach` a side, so some lie outside an image of that size."""
    near = rng.uniform(-reach, 1.5 * reach, (count, 2))
    return np.float32(np.hstack([near, near + 0.2 * (10 * reach) ** rng.random((count, 2))]))


def crowd_of(portrait):
    picture = Image.new("RGB", (480, 300))
    for nth, width in enumerate([150, 90, 60, 45, 36, 30, 26]):
        picture.paste(portrait.resize((width, width * 7 // 6)), (nth * 65, nth % 2 * 180))
    return np.array(picture)


@settings(max_examples=25)
@given(
    seed=st.integers(0, 999),
    shape=st.tuples(st.integers(1, 90), st.integers(1, 90)),
    side=st.sampled_from([1, 7, 16, 64]),
    zoom=st.sampled_from([1.0, 1.3, 1.875]),
    layout=st.sampled_from(list(LAYOUTS)),
)
def test_crops_are_the_references_bytes(run_cpu, seed, shape, side, zoom, layout):
    rng = np.random.default_rng(seed)
    image, boxes = rng.integers(0, 256, (*shape, 3), np.uint8), random_boxes(rng, 12, max(shape))
    regions = _core.regions_around(boxes, zoom)
    np.testing.assert_array_equal(regions, regions_around(torch.from_numpy(boxes), zoom))
    expected = cut_regions(torch.from_numpy(image), torch.from_numpy(regions).long(), side)
    crops = _core.cut_regions(LAYOUTS[layout](image), regions, side)
    np.testing.assert_array_equal(crops[..., :3], expected.permute(0, 2, 3, 1))


@pytest.mark.parametrize("length", [9, 64, 100, 250])
def test_a_crop_of_a_ramp_is_neither_shifted_nor_scaled(length):
    ramp = np.broadcast_to(np.arange(256, dtype=np.uint8)[:, None, None], (256, 80, 3))
    crop = _core.cut_regions(ramp, np.int32([[8, 3, 72, 3 + length]]), 64)
    np.testing.assert_allclose(crop[0, :, 0, 0], 2.5 + (np.arange(64) + 0.5) * length / 64, 0, 0.51)


@pytest.mark.parametrize("region", [(5, 0, 5, 9), (0, 9, 5, 0), (-(2**31), 0, 2**31 - 1, 9)])
def test_an_empty_or_vast_region_is_refused(region):
    with pytest.raises(ValueError, match="wrong form"):
        _core.cut_regions(np.zeros((9, 9, 3), np.uint8), np.int32([region]), 8)


@pytest.mark.parametrize("precision", ["int8", "float32"])
def test_a_batch_of_regions_gives_what_each_crop_does_alone(run_cpu, portrait, precision):
    if precision == "int8" and not byte_sum_bits():
        pytest.skip("this instruction set has no int8")
    weights, pixels = read_weights(), np.asarray(portrait)
    refiner = model_of(weights).refiner
    network = CpuNetwork(refiner_plan(refiner, weights.tensors), precision)
    regions = _core.regions_around(random_boxes(np.random.default_rng(0), 15, 300), refiner.zoom)
    crops = _core.cut_regions(pixels, regions, refiner.side)[..., :3]
    expected = np.array([network.outputs(crop, (refiner.level,), 1)[0] for crop in crops])
    for count, threads in (15, 1), (15, 4), (7, 2), (1, 3), (0, 1):
        outputs = network.region_outputs(pixels, regions[:count], refiner.level, threads)
        np.testing.assert_array_equal(outputs, expected[:count], strict=True)


@settings(max_examples=15)
@given(
    seed=st.integers(0, 999),
    counts=st.lists(st.sampled_from([0, 1, 40]), min_size=1, max_size=3),
    threshold=st.sampled_from([0.0, 0.3, 0.8, 1.0]),
    landmarks=st.booleans(),
)
def test_from_outputs_to_the_faces_of_each_image(run_cpu, seed, counts, threshold, landmarks):
    model, size, rng = default_model(landmarks), (90, 70), np.random.default_rng(seed)
    refiner = default_refiner(model.outputs)
    model, total = replace(model, refiner=refiner), sum(counts)
    boxes, scores = (
        random_boxes(rng, total, 50),
        np.float32(rng.random(total) ** 4 * 1.2).clip(0, 1),
    )
    regions = _core.regions_around(boxes, refiner.zoom)
    cells = 4 * rng.standard_normal((total, 1, 1, refiner.graph.grids["head"].channels), np.float32)
    decode = RefinerDecoder(refiner, model.outputs)
    points = np.float32(rng.uniform(0, 90, (total, 10 * landmarks)))
    candidates = Detections(boxes, scores, points.reshape(-1, 5, 2) if landmarks else None)
    rows = np.column_stack([boxes, scores, points])
    faces, found = decode(candidates, counts, regions, cells, size, threshold)
    by_image = (torch.from_numpy(a).split(counts) for a in (rows, regions, cells[:, 0, 0]))
    expected = [
        reference.refine_faces(model, *one, size, threshold) for one in zip(*by_image, strict=True)
    ]
    assert found == [len(one["scores"]) for one in expected]
    for name in expected[0]:
        wanted = torch.cat([one[name] for one in expected])
        np.testing.assert_allclose(getattr(faces, name), wanted, 1e-5, 1e-4)


@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_neither_the_threshold_nor_the_threads_change_a_face(portrait, precision):
    pixels = crowd_of(portrait)
    set_num_threads(1)
    everything = Detector(threshold=0, precision=precision)(pixels)
    assert len(everything) > 7
    set_num_threads(3)
    for threshold in 0.01, 0.1, 0.5, 0.9:
        faces = Detector(threshold=threshold, precision=precision)(pixels)
        for name, expected in vars(everything[everything.scores > threshold]).items():
            np.testing.assert_array_equal(getattr(faces, name), expected)


def test_the_refiner_places_a_small_faces_landmarks_better(portrait, tmp_path):
    weights = read_weights()
    first_stage = replace(model_of(weights), refiner=None)
    write_weights(tmp_path / "first", first_stage.header(), weights.tensors)
    assert load_network(tmp_path / "first").refiner is None

    def mean_error(detector):
        large, errors = detector(portrait), []
        for width in range(40, 60):
            small = detector(portrait.resize((width, 64)).crop((0, 0, 100, 100)))
            zoom = np.float32([width, 64]) / portrait.size
            nearest = box_iou(small.boxes, np.float32(large.boxes * np.tile(zoom, 2))).argmax()
            errors.append(np.abs(small.landmarks[nearest] - large.landmarks[0] * zoom).mean())
        return np.mean(errors)

    assert mean_error(Detector()) < 0.8 * mean_error(Detector(tmp_path / "first"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"side": 128}, "give one cell"),
        ({"side": 10**9}, "side must be between"),
        ({"zoom": 100}, "zoom must be between"),
        ({"candidate_share": 0}, "candidate_share must be between"),
        ({"sharpness": 1}, "sharpness"),
    ],
)
def test_a_faulty_refiner_is_named(tmp_path, change, message):
    _, header, tensors = read_weights()
    write_weights(tmp_path / "faulty", header | {"refiner": header["refiner"] | change}, tensors)
    with pytest.raises(ValueError, match=f"faulty.*{message}"):
        Detector(tmp_path / "faulty")


def test_a_missing_tensor_of_the_refiner_is_named(tmp_path):
    _, header, tensors = read_weights()
    del tensors["refiner.stem.conv.weight"]
    write_weights(tmp_path / "faulty", header, tensors)
    with pytest.raises(ValueError, match=r"'refiner\.stem\.conv\.weight' is missing"):
        Detector(tmp_path / "faulty")
