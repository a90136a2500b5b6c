import json

import numpy as np
import pytest
import safetensors.torch
import torch

from facedet_fast import Detector
from facedet_fast.detector.model import WindowModel
from facedet_fast.detector.networks import load_network
from facedet_fast.detector.weights import MODELS, read_weights, write_weights
from facedet_fast.windows.networks import lab_network, window_network

WINDOW_ARCHITECTURE = "window32"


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
    safetensors.torch.save_file(lab_network().state_dict(), tmp_path / "weights", metadata)
    with pytest.raises(ValueError, match=message):
        load_network(tmp_path / "weights")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent: no such weights file"):
        load_network(tmp_path / "absent")
