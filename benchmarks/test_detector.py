"""The detector beside YuNet, and the commands from start to exit.

`--yunet DIR` names the folder of yunet_n_dynamic.onnx and yunet_s_dynamic.onnx.
"""

import subprocess
import sys
from functools import cache

import numpy as np
import pytest
import torch
from PIL import Image

import facedet_fast
from facedet_fast import Detector
from facedet_fast.reports.sample import sample_photograph

SIZES = [(640, 480), (1920, 1088)]
FACES = 12


@cache
def wall(width, height):
    """RGB pixels with four portraits across and three down."""
    return np.tile(
        np.asarray(sample_photograph().resize((width // 4, -(-height // 3)))), (3, 4, 1)
    )[:height]


@pytest.fixture(params=[1, 2])
def threads(request):
    facedet_fast.set_num_threads(request.param)
    yield request.param
    facedet_fast.set_num_threads(None)


def count_confident_cells(outputs):
    """YuNet's bare network gives three maps of class scores, then three of objectness."""
    return sum(int((outputs[i] * outputs[i + 3] > 0.5).sum()) for i in range(3))


def on_onnx_runtime(model, pixels, threads):
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options)
    feed = {session.get_inputs()[0].name: as_blob(pixels)}
    assert count_confident_cells(session.run(None, feed)) >= FACES
    return lambda: session.run(None, feed)


def on_openvino(model, pixels, threads):
    core, blob = pytest.importorskip("openvino").Core(), as_blob(pixels)
    network = core.read_model(model)
    network.reshape(list(blob.shape))
    compiled = core.compile_model(network, "CPU", {"INFERENCE_NUM_THREADS": threads})
    request = compiled.create_infer_request()
    assert count_confident_cells(request.infer([blob])) >= FACES
    return lambda: request.infer([blob], share_inputs=True, share_outputs=True)


def on_opencv(model, pixels, threads):
    cv2, frame = pytest.importorskip("cv2"), pixels[..., ::-1].copy()
    cv2.setNumThreads(threads)
    detector = cv2.FaceDetectorYN.create(str(model), "", frame.shape[1::-1], 0.6, 0.45)
    assert len(detector.detect(frame)[1]) == FACES
    return lambda: detector.detect(frame)


def as_blob(pixels):
    return np.ascontiguousarray(pixels[..., ::-1].transpose(2, 0, 1)[None], np.float32)


ENGINES = {"ONNX Runtime": on_onnx_runtime, "OpenVINO": on_openvino, "OpenCV": on_opencv}


def group(size, threads):
    return f"detector: {size[0]}x{size[1]}, {threads} thread{'s' * (threads > 1)}"


@pytest.mark.parametrize("precision", ["auto", "float32"])
@pytest.mark.parametrize("size", SIZES)
def test_ours(time_calls, size, threads, precision):
    detector = Detector(precision=precision)
    assert len(detector(wall(*size))) == FACES
    name = "ours" if precision == "auto" else "ours in float32"
    time_calls(group(size, threads), name, detector, [(wall(*size),)] * 3)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("variant", "ns")
@pytest.mark.parametrize("size", SIZES)
def test_yunet(time_calls, request, size, threads, variant, engine):
    if not (folder := request.config.getoption("--yunet")):
        pytest.skip("--yunet does not name the folder of YuNet's ONNX files")
    run = ENGINES[engine](folder / f"yunet_{variant}_dynamic.onnx", wall(*size), threads)
    time_calls(group(size, threads), f"YuNet-{variant}, {engine}", run, [()] * 3)


INTERFACES = {
    "RGB array": lambda pixels: pixels,
    "BGR array": lambda pixels: pixels[..., ::-1].copy()[..., ::-1],
    "uint8 tensor": lambda pixels: torch.tensor(pixels).permute(2, 0, 1).contiguous(),
    "float tensor": lambda pixels: INTERFACES["uint8 tensor"](pixels) / 255,
    "PIL image": Image.fromarray,
}


@pytest.mark.parametrize("interface", INTERFACES)
@pytest.mark.parametrize("size", [(212, 177), (1024, 683), (4000, 3000)])
def test_each_kind_of_image(time_calls, size, interface):
    detector, image = Detector(), INTERFACES[interface](wall(*size))
    assert len(detector(image)) == FACES
    time_calls(f"images: {size[0]}x{size[1]}", interface, detector, [(image,)])


@pytest.mark.parametrize(
    ("name", "arguments", "printed"),
    [
        ("import numpy, PIL.Image", ["-c", "import numpy, PIL.Image; print('done')"], "done"),
        ("detect, one photograph", ["-m", "facedet_fast", "detect", "{}/0.jpg"], "12 faces"),
        ("detect, 100 photographs", ["-m", "facedet_fast", "detect", "{}"], "99.jpg: 12 faces"),
        ("exif, 100 photographs", ["-m", "facedet_fast", "exif", "{}"], "99.jpg"),
    ],
)
def test_commands(time_calls, tmp_path, name, arguments, printed):
    for number in range(100):
        Image.fromarray(wall(1024, 683)).save(tmp_path / f"{number}.jpg", quality=90)
    command = [sys.executable, *(argument.replace("{}", str(tmp_path)) for argument in arguments)]
    assert printed in subprocess.check_output(command, text=True).replace("\n", "")
    time_calls("commands: from start to exit", name, subprocess.check_output, [(command,)] * 2)
