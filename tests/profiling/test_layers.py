import time

import numpy as np
import pytest
import torch

from facedet_fast.detector import cpu_runner
from facedet_fast.detector.layers import IMAGE, Layer, grids
from facedet_fast.detector.networks import load_network
from facedet_fast.detector.plan import Folded, Plan
from facedet_fast.detector.pyramid import Level
from facedet_fast.profiling import detector_time
from facedet_fast.profiling.detector_time import default_plan
from facedet_fast.profiling.layer_costs import count_layers
from facedet_fast.windows.geometry import multiply_adds


@pytest.fixture
def tiny_plan():
    layers = [Layer("stem", IMAGE, 16, 2, 16), Layer("head16", "stem", 5, 1, kind="head")]
    shapes = {"stem": (16, 3, 2, 2), "head16": (5, 16, 1, 1)}
    folded = {
        name: Folded(np.zeros(shape, np.float32), np.zeros(shape[0], np.float32), None)
        for name, shape in shapes.items()
    }
    return Plan(layers, grids(layers), folded)


def test_flops_are_those_that_torch_counts():
    levels = [Level(150, 203, 1), Level(37, 50, 4)]
    counted = sum(layer.flops for layer in count_layers(default_plan(), levels, "int8"))
    network = load_network()
    assert counted == 2 * sum(multiply_adds(network, (1, 3, *level[:2])) for level in levels)


@pytest.mark.parametrize(("precision", "size"), [("int8", 1), ("float32", 4)])
def test_bytes_follow_the_precision(tiny_plan, precision, size):
    stem, head = count_layers(tiny_plan, [Level(32, 48, 1)], precision)
    assert stem.bytes == 32 * 48 * 3 + size * (16 * 12 + 6 * 16)
    assert head.bytes == size * (6 * 16 + 5 * 16) + 4 * 6 * 5


def test_the_native_timer_covers_every_layer_within_the_call(monkeypatch):
    monkeypatch.setattr(cpu_runner, "BAND_PIXELS", 20_000)
    plan = default_plan()
    runner, pixels = cpu_runner.CpuRunner(plan, "auto"), np.zeros((256, 256, 3), np.uint8)
    start = time.monotonic()
    seconds = runner.seconds(pixels, 1, 1)
    assert sum(seconds) <= time.monotonic() - start
    assert len(seconds) == len(plan.layers) + 1
    assert min(seconds) > 0


def test_the_gpus_stages_and_layers(tiny_plan, monkeypatch):
    """Without a GPU, Triton's interpreter runs them."""
    pytest.importorskip("triton")
    monkeypatch.setattr("facedet_fast.profiling.gpu_layers.REPEATS", 1)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    pixels = np.zeros((32, 48, 3), np.uint8)
    heads, stages, layers = detector_time._on_gpu(tiny_plan, pixels, 0, device)
    assert [head.shape for head in heads] == [(2, 3, 5)]
    assert len(layers) == len(stages) == 2
    assert min(*layers, *stages.values()) > 0
