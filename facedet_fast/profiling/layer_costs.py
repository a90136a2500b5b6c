"""The arithmetic and the memory traffic of each node of a graph, counted from its shapes."""

from collections.abc import Sequence
from dataclasses import dataclass

from facedet_fast.graph import IMAGE, Conv, Graph, Level
from facedet_fast.graph.nodes import inputs_of

_ELEMENT_BYTES = {"int8": 1, "float16": 2, "float32": 4}


@dataclass(frozen=True)
class LayerCost:
    name: str
    shape: str
    flops: int  # two for each multiply-add of the direct method
    bytes: int  # input, residual, weights and output, each moved once for each level
    seconds: float = 0.0


def count_layers(graph: Graph, levels: Sequence[Level], precision: str) -> list[LayerCost]:
    """Return each node's cost over all the levels, with no time yet."""
    element = _ELEMENT_BYTES[precision]
    sides = [(graph.sides(level.rows), graph.sides(level.columns)) for level in levels]
    pixels = {
        name: sum(rows[name] * columns[name] for rows, columns in sides) for name in graph.grids
    }
    # Whatever the precision, the image is bytes and the outputs are float32.
    own_element = {IMAGE: 1} | dict.fromkeys(graph.outputs, _ELEMENT_BYTES["float32"])
    stored = {
        name: pixels[name] * grid.channels * own_element.get(name, element)
        for name, grid in graph.grids.items()
    }
    costs = []
    for node in graph.nodes:
        inputs, outputs = graph.grids[node.input].channels, graph.grids[node.name].channels
        weights = outputs * inputs * node.kernel**2 if isinstance(node, Conv) else 0
        features = sum(stored[name] for name in (*inputs_of(node), node.name))
        stride = f"/{node.stride}" if node.stride > 1 else ""
        costs.append(
            LayerCost(
                node.name,
                shape=f"{node.kernel}x{node.kernel}{stride}, {inputs} to {outputs}",
                flops=2 * pixels[node.name] * weights,
                bytes=features + weights * element * len(levels),
            )
        )
    return costs
