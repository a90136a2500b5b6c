"""Times each node of a network on a GPU, in a graph of its own, so that launches do not count."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import torch

from facedet_fast.graph import Level
from facedet_fast.graph.gpu import GpuNetwork, Workspace
from facedet_fast.kernels.graph import CudaGraphRunner
from facedet_fast.kernels.pixels import Pixels
from facedet_fast.profiling.timing import Work, fastest_when_warm

# Of a node in one graph: a replay and the wait for it cost more than a small node does.
REPEATS = 50


def time_layers(network: GpuNetwork, levels: Sequence[Level], device: torch.device) -> list[float]:
    """Return each node's seconds over all the levels, for one image of the first level's size."""
    black = torch.zeros(1, 3, *levels[0][:2], dtype=torch.uint8, device=device)
    forward = network.new_pass(Pixels(black), levels, Workspace(device))
    forward.run()
    by_node: dict[str, list[Work]] = defaultdict(list)
    for level in forward.levels:
        for name, launch in level.nodes.items():
            by_node[name].append(launch)
    graphs = (CudaGraphRunner(partial(_repeat, launches), device) for launches in by_node.values())
    return [fastest_when_warm(graph, 0.01, device) / REPEATS for graph in graphs]


def _repeat(launches: list[Work]) -> None:
    for launch in launches * REPEATS:
        launch()
