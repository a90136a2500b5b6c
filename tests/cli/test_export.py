from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import facedet_fast
from facedet_fast import Detector
from facedet_fast.cli import main
from facedet_fast.detector.architecture import default_model, head_node
from facedet_fast.detector.single_stage import SingleStageNetwork
from facedet_fast.detector.weights import write_weights
from facedet_fast.graph import IMAGE, Conv, MaxPool
from facedet_fast.reports.sample import sample_photograph

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnxscript")


def assert_same_faces(path, detector, image):
    """Returns how many there are."""
    session, expected = onnxruntime.InferenceSession(path), detector(image)
    names = [output.name for output in session.get_outputs()]
    assert names == [name for name, array in vars(expected).items() if array is not None]
    for name, found in zip(names, session.run(None, {"image": image}), strict=True):
        error = 1e-4 if name == "scores" else 0.02
        np.testing.assert_allclose(found, getattr(expected, name), 0, error, strict=True)
    return len(expected)


def test_the_shipped_model_gives_the_detectors_faces(capfd):
    assert main(["export", "--size", "320x240", "--out", "new/faces.onnx"]) == 0
    out, errors = capfd.readouterr()
    assert (out.partition(",")[0], errors) == ("Wrote new/faces.onnx", "")
    model = onnx.load("new/faces.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {""}
    assert str(Path(facedet_fast.__file__).parent).encode() not in model.SerializeToString()

    portrait, detector = sample_photograph(), Detector(precision="float32")
    close, group = (
        portrait.crop((90, 100, 440, 362)).resize((320, 240)),
        portrait.resize((320, 240)),
    )
    group.paste(portrait.resize((85, 100)), (0, 140))
    group.paste(portrait.resize((60, 70)), (255, 160))
    images = np.zeros((240, 320, 3), np.uint8), np.array(close), np.array(group)
    assert [assert_same_faces("new/faces.onnx", detector, image) for image in images] == [0, 1, 3]


def test_other_weights_and_settings_replace_a_file_when_asked():
    nodes = Conv("stem", IMAGE, 8, stride=8), MaxPool("pool", "stem"), head_node("head16", "pool")
    model = default_model()
    graph = replace(model.graph, nodes=nodes, outputs=("head16",))
    network = SingleStageNetwork(replace(model, graph=graph, heads=model.heads[:1])).eval()
    torch.nn.init.normal_(network.head16.conv.weight, std=0.2)
    torch.nn.init.zeros_(network.head16.conv.bias)
    tensors = network.export([torch.rand(1, 3, 32, 32) * 255])
    write_weights(Path("weights"), network.model.header(), tensors)
    Path("old").write_text("mine")
    options = ["--weights", "weights", "--threshold", "0.05", "--min-face", "17", "--overwrite"]
    assert main(["export", "--size", "150x131", "--out", "old", *options]) == 0
    detector = Detector("weights", threshold=0.05, min_face=17, precision="float32")
    image = np.random.default_rng(0).integers(0, 256, (131, 150, 3), np.uint8)
    assert assert_same_faces("old", detector, image) > 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "old"], "old exists; --overwrite"),
        (["--out", "photos", "--overwrite"], "photos is a folder"),
        (["--size", "640x4"], "640x4 image is too small"),
        (["--size", "20000x20000"], "limit"),
        (["--size", "10000x10000", "--min-face", "6"], "limit"),
        (["--weights", "window"], "window model"),
        (["--weights", "old"], "old"),
        (["--threshold", "2"], "threshold must be"),
    ],
)
def test_refusals_write_nothing(capsys, options, message):
    Path("old").write_text("mine")
    assert main(["export", "--size", "64x48", "--out", "new", *options]) == 1
    assert message in capsys.readouterr().err
    assert (Path("old").read_text(), Path("new").exists()) == ("mine", False)


@pytest.mark.parametrize("size", ["640", "0x480", "640x480x3"])
def test_a_size_is_a_width_and_a_height(capsys, size):
    with pytest.raises(SystemExit, match="2"):
        main(["export", "--size", size, "--out", "new"])
    assert "a width and a height" in capsys.readouterr().err


def test_the_missing_package_is_named(capsys, monkeypatch):
    monkeypatch.setattr("facedet_fast.cli.export.find_spec", lambda name: name != "onnxscript")
    assert main(["export", "--size", "64x48", "--out", "new"]) == 1
    assert "pip install onnxscript" in capsys.readouterr().err
