import json

import pytest
import safetensors.torch
import torch

from facedet_fast.detector.networks import WINDOW_ARCHITECTURE, lab_network, window_network
from facedet_fast.detector.weights import load_network, save_weights


def test_round_trip(tmp_path):
    network = window_network().to(memory_format=torch.channels_last)
    network(torch.rand(4, 3, 32, 32))  # moves the BatchNorm statistics
    save_weights(network, WINDOW_ARCHITECTURE, tmp_path / "weights")
    loaded = load_network(tmp_path / "weights")
    assert not loaded.training
    torch.testing.assert_close(loaded.state_dict(), network.state_dict(), rtol=0, atol=0)
    assert [path.name for path in tmp_path.iterdir()] == ["weights"]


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
        ({"version": 2, "architecture": WINDOW_ARCHITECTURE}, "weights format 2"),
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
