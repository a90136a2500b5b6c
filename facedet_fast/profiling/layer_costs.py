"""The arithmetic and the memory traffic of each node of a graph, counted from its shapes."""

from collections.abc import Sequence
from dataclasses import dataclass

from facedet_fast.graph import IMAGE, Conv, Graph, Level
from facedet_fast.graph.nodes import ImageNode, inputs_of, padding_of

_ELEMENT_BYTES = {"int8": 1, "float16": 2, "float32": 4}
# F(4x4, 3x3) multiplies 36 times for 16 outputs, where the direct method does 9 times for each.
_WINOGRAD_TAPS = 36 / 16


@dataclass(frozen=True)
class LayerCost:
    name: str
    shape: str
    flops: int  # two for each multiply-add of the direct method
    needed_flops: int  # without the taps on padding, and what Winograd's method saves
    bytes: int  # input, residual, weights and output, each moved once for each level
    seconds: float = 0.0


def count_layers(
    graph: Graph, levels: Sequence[Level], precision: str, winograd: bool = False
) -> list[LayerCost]:
    """Return each node's cost over all the levels, with no time yet.

    `winograd` says that 3x3 nodes at stride 1 may use that method.
    """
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
        weights_a_tap = outputs * inputs if isinstance(node, Conv) else 0
        weights = weights_a_tap * node.kernel**2
        taps = sum(
            _taps_inside(node, rows) * _taps_inside(node, columns) for rows, columns in sides
        )
        if winograd and (node.kernel, node.stride) == (3, 1):
            taps = min(taps, int(_WINOGRAD_TAPS * pixels[node.name]))
        features = sum(stored[name] for name in (*inputs_of(node), node.name))
        stride = f"/{node.stride}" if node.stride > 1 else ""
        costs.append(
            LayerCost(
                node.name,
                shape=f"{node.kernel}x{node.kernel}{stride}, {inputs} to {outputs}",
                flops=2 * pixels[node.name] * weights,
                needed_flops=2 * taps * weights_a_tap,
                bytes=features + weights * element * len(levels),
            )
        )
    return costs


def _taps_inside(node: ImageNode, sides: dict[str, int]) -> int:
    """Along one axis, the taps of all the outputs that read the input and not its padding."""
    starts = (nth * node.stride - padding_of(node) for nth in range(sides[node.name]))
    return sum(min(start + node.kernel, sides[node.input]) - max(start, 0) for start in starts)
