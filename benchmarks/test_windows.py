"""The 12,005 figure: every window of 224x224, singly, in batches and with shared features."""

from functools import partial

import pytest
import torch

from facedet_fast.detector.networks import load_network
from facedet_fast.profiling.window_cost import (
    BATCHED,
    DEMO_SCALES,
    ONE_AT_A_TIME,
    SHARED,
    demo_levels,
    score_levels,
    scorers,
)
from facedet_fast.reports.sample import sample_photograph
from facedet_fast.windows.networks import demo_network

NETWORKS = {
    "demo": demo_network,
    "demo unpadded": partial(demo_network, padding=0),
    "shipped": partial(load_network, "window"),
}


@pytest.mark.parametrize("method", [ONE_AT_A_TIME, BATCHED, SHARED])
@pytest.mark.parametrize("scales", DEMO_SCALES)
@pytest.mark.parametrize("network", NETWORKS)
def test_window_scores(time_calls, network, scales, method):
    torch.manual_seed(0)
    methods = scorers(NETWORKS[network]().eval())
    levels = demo_levels(sample_photograph(), DEMO_SCALES[scales])
    expected = score_levels(methods[BATCHED], levels)
    actual = score_levels(methods[method], levels)
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)

    time_calls(f"windows: {network}, {scales}", method, score_levels, [(methods[method], levels)])
