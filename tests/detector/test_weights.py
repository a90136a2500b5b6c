import copy
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from facedet_fast import Detector
from facedet_fast.detector.head import EXTRA_OUTPUTS, LANDMARK_OUTPUTS, Calibration
from facedet_fast.detector.model import WindowModel
from facedet_fast.detector.networks import load_network
from facedet_fast.detector.weights import MODELS, model_of, read_weights, write_weights
from facedet_fast.graph.weights import read_file
from facedet_fast.windows.networks import FACE_HEIGHT, demo_network, window_network

WINDOW_ARCHITECTURE = "window32"
# Random weights with every kind of layer, and their faces in BLOCKS, from release 0.2.0.
FORMAT_1 = Path(__file__).parent / "format_1" / "weights.safetensors"
BLOCKS = np.random.RandomState(0).randint(0, 256, (14, 16, 3)).astype(np.uint8)
BLOCKS = BLOCKS.repeat(16, 0).repeat(16, 1)


def write_format_1(path, header, tensors):
    metadata = {"facedet_fast": json.dumps({**header, "version": 1})}
    safetensors.numpy.save_file(tensors, path, metadata)


@pytest.fixture
def converted(tmp_path):
    write_weights(tmp_path / "converted", *read_weights(FORMAT_1)[1:])
    return tmp_path / "converted"


def test_round_trip(tmp_path):
    network = window_network().to(memory_format=torch.channels_last)
    network(torch.rand(4, 3, 32, 32))  # moves the BatchNorm statistics
    tensors = {name: value.numpy() for name, value in network.state_dict().items()}
    write_weights(tmp_path / "weights", WindowModel("window32").header(), tensors)
    loaded = load_network(tmp_path / "weights")
    assert not loaded.training
    torch.testing.assert_close(loaded.state_dict(), network.state_dict(), rtol=0, atol=0)
    assert [path.name for path in tmp_path.iterdir()] == ["weights"]


@pytest.mark.parametrize("name", MODELS)
def test_shipped_weights_are_small_and_say_what_they_are(name):
    weights = read_weights(name)
    assert weights.architecture == MODELS[name]
    assert model_of(weights).header().keys() <= weights.header.keys()
    assert weights.path.stat().st_size <= 3_000_000


def test_a_failed_write_leaves_the_earlier_file(tmp_path):
    (tmp_path / "weights").write_bytes(b"earlier")
    with pytest.raises(Exception, match="object"):
        write_weights(tmp_path / "weights", {}, {"bad": np.array([None])})
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"earlier"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda layers, tensors: tensors.pop("stem.activation_max"),
        lambda layers, tensors: tensors["stem.conv.weight"].fill(np.nan),
        lambda layers, tensors: layers[1].update(channels=64),
        lambda layers, tensors: layers[1].update(input="head8"),
        lambda layers, tensors: layers[1].update(stride=0),
        lambda layers, tensors: layers[2].update(residual="stem"),
        lambda layers, tensors: layers[2].update(kind="gelu"),
        lambda layers, tensors: layers.clear(),
    ],
)
def test_a_damaged_plan_is_refused(tmp_path, damage):
    _, header, tensors = read_weights()
    tensors = {name: value.copy() for name, value in tensors.items()}
    damage(header["graph"]["nodes"], tensors)
    write_weights(tmp_path / "weights", header, tensors)
    with pytest.raises(ValueError, match="weights: the contents do not fit 'single_stage'"):
        Detector(tmp_path / "weights")


def test_loading_leaves_the_random_state_alone():
    before = torch.get_rng_state()
    load_network()
    assert torch.equal(torch.get_rng_state(), before)


def test_a_pickle_is_refused(tmp_path):
    torch.save(window_network().state_dict(), tmp_path / "weights.pt")
    with pytest.raises(ValueError, match=r"weights\.pt: not a safetensors file"):
        load_network(tmp_path / "weights.pt")


@pytest.mark.parametrize(
    ("header", "message"),
    [
        (None, "not a weights file written by"),
        ({"version": 3, "architecture": WINDOW_ARCHITECTURE}, "weights format 3"),
        ({"version": 1, "architecture": "other"}, "unknown architecture 'other'"),
        ({"version": 1, "architecture": WINDOW_ARCHITECTURE}, "do not fit"),
    ],
)
def test_foreign_safetensors_are_refused(tmp_path, header, message):
    metadata = header and {"facedet_fast": json.dumps(header)}
    safetensors.torch.save_file(demo_network().state_dict(), tmp_path / "weights", metadata)
    with pytest.raises(ValueError, match=message):
        load_network(tmp_path / "weights")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent: no such weights file"):
        load_network(tmp_path / "absent")


def test_format_1_gives_the_faces_that_it_gave_then_and_so_does_its_conversion(converted):
    expected = np.loadtxt(FORMAT_1.with_name("faces.txt"))
    for path, version in (FORMAT_1, 1), (converted, 2):
        faces = Detector(path)(BLOCKS)
        np.testing.assert_allclose(faces.boxes, expected[:, :4], atol=1e-3)
        np.testing.assert_allclose(faces.scores, expected[:, 4], atol=1e-5)
        assert faces.landmarks is None
        assert read_weights(path).header["version"] == version
    state = load_network(FORMAT_1).state_dict()
    assert set(state) == {name for name in read_file(FORMAT_1).tensors if "ceiling" not in name}


@pytest.mark.parametrize("name", ["window", "lab"])
def test_window_weights_of_format_1_get_the_shipped_settings(tmp_path, name):
    shipped = read_weights(name)
    write_format_1(tmp_path / "old", {"architecture": MODELS[name]}, shipped.tensors)
    model = model_of(read_weights(tmp_path / "old"))
    assert model == model_of(shipped) == WindowModel(MODELS[name], smallest_face=FACE_HEIGHT)


def test_a_checkpoint_of_format_1_keeps_its_progress_and_its_zeros(tmp_path):
    tensors = {"network.w": np.ones(99, np.float32), "optimizer.w": np.zeros(99, np.float32)}
    progress = {"rounds": 2, "best": -np.inf}
    write_format_1(tmp_path / "old", {"architecture": "lab32", "checkpoint": progress}, tensors)
    read = read_weights(tmp_path / "old", checkpoint=True)
    np.testing.assert_equal((read.header["checkpoint"], read.tensors), (progress, tensors))
    with pytest.raises(ValueError, match="this is a training checkpoint, not a weights file"):
        Detector(tmp_path / "old")


@pytest.mark.parametrize("is_refined", [False, True])
def test_the_calibration_and_the_threshold_are_the_files_own(tmp_path, portrait, is_refined):
    def lowered(stage):
        gain, shift = stage.calibration
        return replace(stage, calibration=Calibration(gain, shift - 3))

    weights = read_weights()
    model = model_of(weights) if is_refined else replace(model_of(weights), refiner=None)
    write_weights(tmp_path / "before", model.header(), weights.tensors)
    before = Detector(tmp_path / "before")(portrait)
    lower = replace(model, refiner=lowered(model.refiner)) if is_refined else lowered(model)
    header = replace(lower, threshold=0.2).header() | {"note": {1: (2.0,)}}
    write_weights(tmp_path / "own", header, weights.tensors)
    detector = Detector(tmp_path / "own")
    odds = before.scores / (1 - before.scores) * np.exp(-3)
    assert detector.threshold == 0.2
    np.testing.assert_allclose(detector(portrait).scores, odds / (1 + odds), atol=1e-4)
    assert read_weights(tmp_path / "own").header["note"] == {"1": [2.0]}


def test_a_window_models_settings_are_the_files_own(tmp_path, portrait):
    header = WindowModel("window32", threshold=0.1, min_face=100, even_support=14.0).header()
    write_weights(tmp_path / "own", header, read_weights("window").tensors)
    detector, shipped = Detector(tmp_path / "own"), Detector("window", min_face=100)
    assert (detector.threshold, detector.min_face) == (0.1, 100)
    assert (1 - detector(portrait).scores[0]) ** 2 == pytest.approx(
        1 - shipped(portrait).scores[0], 1e-3
    )


@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_landmarks_follow_their_face(run_cpu, tmp_path, portrait, precision):
    """Untrained, they are the mean face in each voter's box."""
    weights = read_weights()
    plain = load_network(weights).with_outputs(("score", "box"))
    for name, network in ("plain", plain), ("points", plain.with_outputs(LANDMARK_OUTPUTS)):
        tensors = {key: value.numpy() for key, value in network.state_dict().items()}
        write_weights(tmp_path / name, network.model.header(), weights.tensors | tensors)
    detector, pixels = Detector(tmp_path / "points", precision=precision), np.array(portrait)
    faces, without = detector(pixels), Detector(tmp_path / "plain", precision=precision)(pixels)
    np.testing.assert_allclose(faces.boxes, without.boxes, atol=1e-3)
    ((near, far),) = faces.boxes.reshape(-1, 2, 2)
    mean_face = np.reshape(EXTRA_OUTPUTS["landmarks"].initial, (1, 5, 2))
    np.testing.assert_allclose(faces.landmarks, (near + far) / 2 + mean_face * (far - near), 1e-5)

    on_tensor = detector(torch.tensor(pixels).permute(2, 0, 1))
    assert torch.equal(on_tensor.landmarks, torch.tensor(faces.landmarks))
    assert detector(pixels[:1, :1]).landmarks.shape == (0, 5, 2)


@pytest.mark.parametrize("version", [1, 2])
def test_a_stretch_of_zeros_anywhere_is_refused(tmp_path, converted, version):
    whole = (FORMAT_1 if version == 1 else converted).read_bytes()
    for start in range(0, len(whole) - 512, 173):
        (tmp_path / "holed").write_bytes(whole[:start] + bytes(512) + whole[start + 512 :])
        with pytest.raises(ValueError, match="holed: "):
            Detector(tmp_path / "holed")


def test_format_1_tells_an_untrained_network_from_one_lost_tensor(tmp_path):
    header, tensors = {"architecture": "window32"}, read_weights("window").tensors
    untrained = {name: value.numpy() for name, value in window_network().state_dict().items()}
    write_format_1(tmp_path / "untrained", header, untrained)
    np.testing.assert_equal(read_weights(tmp_path / "untrained").tensors, untrained)
    write_format_1(tmp_path / "holed", header, tensors | {"4.bias": untrained["4.bias"]})
    with pytest.raises(ValueError, match=r"holed: damaged: tensor '4\.bias'"):
        read_weights(tmp_path / "holed")


def test_one_changed_bit_in_format_2_is_refused(tmp_path, converted):
    whole = converted.read_bytes()
    for place in range(0, len(whole), 37):
        changed = bytearray(whole)
        changed[place] ^= 1
        (tmp_path / "changed").write_bytes(changed)
        with pytest.raises(ValueError, match="changed: "):
            read_weights(tmp_path / "changed")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.complex64])
def test_a_type_that_cannot_be_read_is_named(tmp_path, dtype):
    _, header, tensors = read_file(FORMAT_1)
    others = {name: torch.tensor(value).to(dtype) for name, value in tensors.items()}
    safetensors.torch.save_file(others, tmp_path / "other", {"facedet_fast": json.dumps(header)})
    with pytest.raises(ValueError, match=r"other: tensor '.*' is \w+; save it as float16"):
        Detector(tmp_path / "other")


@pytest.mark.parametrize("load", [Detector, load_network])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"stride": 4.0}, "node 'stem': stride must be an integer, got 4.0"),
        ({"channels": 10**9}, "the channels of 'stem' must be between"),
        ({"kernel": 10**6 + 1}, "the kernel of 'stem' must be between"),
        ({"channels": 16}, r"'stem.conv.weight' has shape \(8, 3, 3, 3\), not \(16, 3, 3, 3\)"),
        ({"groups": 2}, "groups"),
    ],
)
def test_a_wrong_field_is_named(tmp_path, load, change, message):
    _, header, tensors = read_file(FORMAT_1)
    header["layers"][0] |= change
    write_format_1(tmp_path / "wrong", header, tensors)
    with pytest.raises(ValueError, match=f"wrong: .*{message}"):
        load(tmp_path / "wrong")


def test_a_graph_that_fits_no_ordinary_image_is_refused_on_loading(tmp_path):
    _, header, tensors = read_weights(FORMAT_1)
    spare = {"kind": "max_pool", "name": "spare", "input": "stage16", "kernel": 30, "stride": 1}
    header["graph"]["nodes"].append(spare)
    write_weights(tmp_path / "vast", header, tensors)
    with pytest.raises(ValueError, match=r"vast: .* 256 pixels is too small for 'spare'"):
        Detector(tmp_path / "vast")


def test_a_small_file_cannot_ask_for_much_memory(tmp_path):
    _, header, tensors = read_weights(FORMAT_1)
    nodes = header["graph"]["nodes"]
    nodes[0]["stride"] = 1
    for nth in range(100):
        nodes.append({"kind": "max_pool", "name": f"spare{nth}", "input": "stem", "stride": 1})
    write_weights(tmp_path / "greedy", header, tensors)
    with pytest.raises(ValueError, match="the values computed for each pixel must be between"):
        Detector(tmp_path / "greedy")


@pytest.mark.parametrize(
    ("entry", "shape"),
    [("[" * 100_000, [0]), (None, [0] + [1] * 99), (None, [0, 2**63]), (None, [2**40])],
    ids=["nested", "many dimensions", "empty but vast", "longer than the file"],
)
def test_a_container_that_numpy_or_json_cannot_hold_is_refused_by_name(tmp_path, entry, shape):
    entry = entry or json.dumps({"version": 1, "architecture": "lab32"})
    tensor = {"dtype": "F32", "shape": shape, "data_offsets": [0, 0]}
    index = json.dumps({"__metadata__": {"facedet_fast": entry}, "tensor": tensor}).encode()
    (tmp_path / "odd").write_bytes(len(index).to_bytes(8, "little") + index)
    with pytest.raises(ValueError, match="odd: "):
        read_weights(tmp_path / "odd")


NUMBERS = st.sampled_from([-1, 0, 1, 2, 3, 4, 5, 8, 16, 31, 64, 2**31, 10**400, 0.5, 4.0, 1e300])
NAMES = st.sampled_from(["image", "stem", "pool", "inner", "head8", "", "a.b", "forward", "relu"])
VALUES = NUMBERS | NAMES | st.sampled_from([None, True, [], {}, [[1]], np.nan, np.inf, [1, 2, 3]])


def places_in(value):
    """Each (container, key) of some JSON."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places_in(value[key])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("version", [1, 2])
@settings(max_examples=300)
@given(data=st.data())
def test_any_header_and_tensors_run_or_are_refused_by_name(tmp_path, version, data):
    _, header, tensors = (read_file if version == 1 else read_weights)(FORMAT_1)
    for _ in range(data.draw(st.integers(0, 2))):
        places = list(places_in(header))
        container, key = places[data.draw(st.integers(0, len(places) - 1))]
        if data.draw(st.integers(0, 5)) == 5:
            del container[key]
        else:
            container[key] = copy.deepcopy(data.draw(VALUES))
    if data.draw(st.booleans()):
        name = data.draw(st.sampled_from(sorted(tensors)))
        old, fill = tensors[name], data.draw(st.sampled_from([np.nan, np.inf, -1, 1e30, 1e300]))
        others = (
            np.full(old.shape, fill),
            old.astype(bool),
            old.ravel()[:0],
            old[None],
            old.astype("i8"),
        )
        tensors[name] = others[data.draw(st.integers(0, len(others) - 1))]
    path = tmp_path / "fuzzed"
    (write_format_1 if version == 1 else write_weights)(path, header, tensors)

    for load in Detector, load_network:
        try:
            loaded = load(path)
        except ValueError as error:
            assert str(error).startswith(f"{path}: ")  # noqa: PT017
            continue
        if load is Detector:
            faces = loaded(BLOCKS[:64, :64])
            assert np.isfinite(faces.boxes).all()
            assert ((faces.scores >= 0) & (faces.scores <= 1)).all()
