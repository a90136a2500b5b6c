import pytest
import torch

from facedet_fast.profiling.window_cost import DEMO_SCALES, compare_methods, demo_levels
from facedet_fast.reports.sample import sample_photograph
from facedet_fast.windows.networks import demo_network

DEMO_MULTIPLY_ADDS = 16 * 16 * 32 * 27 + 8 * 8 * 64 * 288 + 64


@pytest.mark.parametrize(
    ("scales", "windows", "batches"),
    [("five full-size passes", 12_005, 50), ("true pyramid", 5_112, 10 + 6 + 3 + 2 + 1)],
)
def test_the_demos_figures(scales, windows, batches):
    torch.manual_seed(0)
    levels = demo_levels(sample_photograph(), DEMO_SCALES[scales])
    costs = loop, batched, shared = compare_methods(demo_network().eval(), levels, min_seconds=0)
    assert [cost.windows for cost in costs] == [windows] * 3
    assert [cost.forward_passes for cost in costs] == [windows, batches, 5]
    assert loop.flops == batched.flops == 2 * windows * DEMO_MULTIPLY_ADDS
    assert 0 < shared.flops < loop.flops / 10
    assert shared.speedup == loop.seconds / shared.seconds
    assert max(cost.largest_difference for cost in costs) < 1e-5
