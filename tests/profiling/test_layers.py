import time
from dataclasses import replace

import numpy as np
import pytest
import torch

from facedet_fast.detector.architecture import default_model, head_node
from facedet_fast.detector.cpu_runner import CpuRunner
from facedet_fast.detector.networks import load_network
from facedet_fast.detector.single_stage import SingleStageNetwork
from facedet_fast.detector.weights import model_of, read_weights
from facedet_fast.graph import IMAGE, Conv, Graph, Level
from facedet_fast.profiling import detector_time
from facedet_fast.profiling.layer_costs import count_layers
from facedet_fast.windows.geometry import multiply_adds

TINY = Graph((Conv("stem", IMAGE, 16, 2, 16), head_node("head16", "stem")), ("head16",))


def test_flops_are_those_that_torch_counts():
    levels = [Level(150, 203, 1), Level(37, 50, 4)]
    network = load_network()
    counted = sum(layer.flops for layer in count_layers(network.graph, levels, "int8"))
    assert counted == 2 * sum(multiply_adds(network, (1, 3, *level[:2])) for level in levels)


@pytest.mark.parametrize("size", [(1, 1), (5, 12), (40, 33)])
def test_needed_flops_leave_out_padding_and_what_winograd_saves(size):
    graph, levels = Graph((Conv("only", IMAGE, 8),), ("only",)), [Level(*size, 1)]
    taps = torch.nn.functional.conv2d(torch.ones(1, 3, *size), torch.ones(8, 3, 3, 3), padding=1)
    (direct,) = count_layers(graph, levels, "float32")
    (winograd,) = count_layers(graph, levels, "float32", winograd=True)
    assert direct.needed_flops == 2 * taps.sum()
    assert winograd.needed_flops == min(direct.needed_flops, direct.flops / 4)


@pytest.mark.parametrize(("precision", "size"), [("int8", 1), ("float32", 4)])
def test_bytes_follow_the_precision(precision, size):
    stem, head = count_layers(TINY, [Level(32, 48, 1)], precision)
    assert stem.bytes == 32 * 48 * 3 + size * (16 * 12 + 6 * 16)
    assert head.bytes == size * (6 * 16 + 5 * 16) + 4 * 6 * 5


def test_the_native_timer_covers_every_layer_within_the_call():
    weights, pixels = read_weights(), np.zeros((256, 256, 3), np.uint8)
    network = CpuRunner(model_of(weights), weights.tensors, "auto").network
    network.band_pixels = 20_000
    start = time.monotonic()
    seconds = network.seconds(pixels, (Level(256, 256, 1), Level(64, 64, 4)), 1)
    assert sum(seconds) <= time.monotonic() - start
    assert len(seconds) == len(network.graph.nodes) + 1
    assert min(seconds) > 0


def test_the_gpus_stages_and_layers(monkeypatch):
    """Without a GPU, Triton's interpreter runs them."""
    pytest.importorskip("triton")
    monkeypatch.setattr("facedet_fast.profiling.gpu_layers.REPEATS", 1)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    pixels = np.zeros((32, 48, 3), np.uint8)
    model = replace(default_model(), graph=TINY, heads=default_model().heads[:1])
    tensors = SingleStageNetwork(model).eval().export([torch.zeros(1, 3, 16, 16)])
    stages, layers = detector_time._on_gpu(model, tensors, pixels, 0, device)
    assert len(layers) == len(stages) == 2
    assert min(*layers, *stages.values()) > 0
