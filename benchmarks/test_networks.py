"""Whole networks in float32, beside eager torch, ONNX Runtime and OpenVINO.

`--compile` adds `torch.compile` with freezing, which takes minutes to compile.
"""

import io
from functools import lru_cache

import pytest
import torch

from facedet_fast import optimize_for_inference

DENSE = ["resnet18", "resnet50", "densenet121", "squeezenet1_1"]
DEPTHWISE_OR_GROUPED = ["mobilenet_v2", "mobilenet_v3_large", "efficientnet_b0", "resnext50_32x4d"]
SIDE = 224


@lru_cache(maxsize=1)
@torch.no_grad()
def network(name):
    """Random weights, with BatchNorm's statistics measured, so that no feature fades to nothing."""
    torch.manual_seed(0)
    model = getattr(pytest.importorskip("torchvision").models, name)()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    model(torch.randn(4, 3, SIDE, SIDE))
    return model.eval()


@lru_cache(maxsize=1)
def exported(model):
    pytest.importorskip("onnx")
    file = io.BytesIO()
    options = {"input_names": ["images"], "dynamic_axes": {"images": {0: "batch"}}}
    torch.onnx.export(model, (torch.zeros(1, 3, SIDE, SIDE),), file, dynamo=False, **options)
    return file.getvalue()


def on_onnx_runtime(model, images, threads):
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_free_dimension_override_by_name("batch", len(images))
    session = onnxruntime.InferenceSession(exported(model), options)
    return lambda images: session.run(None, {"images": images.numpy()})[0]


def on_openvino(model, images, threads):
    core = pytest.importorskip("openvino").Core()
    graph = core.read_model(exported(model))
    graph.reshape(list(images.shape))
    # Without the hint, it computes in bfloat16 where the processor can.
    options = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(graph, "CPU", options).create_infer_request()
    return lambda images: request.infer([images.numpy()], share_inputs=True, share_outputs=True)[0]


def compiled(model, images, threads):
    from torch._inductor import config

    torch.compiler.reset()
    with config.patch(freezing=True):
        function = torch.compile(model, dynamic=False)
        function(images)
    return function


ENGINES = {
    "ours": lambda model, *_: optimize_for_inference(model),
    "eager torch": lambda model, *_: model,
    "ONNX Runtime": on_onnx_runtime,
    "OpenVINO": on_openvino,
    "torch.compile": compiled,
}


@pytest.fixture
def torch_threads(threads):
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    yield
    torch.set_num_threads(before)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # the exporter that needs no onnxscript
@pytest.mark.usefixtures("torch_threads")
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("batch", [1, 8])
@pytest.mark.parametrize("name", DENSE + DEPTHWISE_OR_GROUPED)
@torch.no_grad()
def test_inference(time_calls, request, name, batch, threads, engine):
    if engine == "torch.compile" and not request.config.getoption("--compile", False):
        pytest.skip("--compile was not given")
    model, images = network(name), torch.randn(batch, 3, SIDE, SIDE)
    run = ENGINES[engine](model, images, threads)
    result, expected = torch.as_tensor(run(images))[:1], model(images[:1])
    assert (result - expected).norm() <= 1e-3 * expected.norm()
    if engine == "ours":
        assert "left in torch" not in repr(run)
    group = f"inference: {name}, batch {batch}, {threads} thread{'s' * (threads > 1)}"
    time_calls(group, engine, run, [(images,)])
