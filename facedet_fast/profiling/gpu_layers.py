"""Times each layer of a plan on a GPU, in a graph of its own, so that launches do not count."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from facedet_fast.detector.gpu_network import GpuNetwork, Workspace
from facedet_fast.detector.layers import Layer
from facedet_fast.detector.plan import Plan
from facedet_fast.detector.pyramid import Level
from facedet_fast.kernels.graph import Repeated
from facedet_fast.profiling.timing import Work, fastest_when_warm

# Of a layer in one graph: a replay and the wait for it cost more than a small layer does.
REPEATS = 50


def time_layers(
    plan: Plan, levels: Sequence[Level], precision: str, device: torch.device
) -> list[float]:
    """Return each layer's seconds over all the levels, for a batch of one."""
    launches: dict[str, list[Work]] = defaultdict(list)

    class Recording(GpuNetwork):
        def _launch(self, layer: Layer, features: dict[str, Tensor]) -> Work:
            launches[layer.name].append(launch := super()._launch(layer, features))
            return launch

    network = Recording(plan, getattr(torch, precision), device)
    network.new_pass(1, levels, Workspace(device)).run()
    graphs = (Repeated(partial(_repeat, launches[layer.name]), device) for layer in plan.layers)
    return [fastest_when_warm(graph, 0.01, device) / REPEATS for graph in graphs]


def _repeat(launches: list[Work]) -> None:
    for launch in launches * REPEATS:
        launch()
