"""The arithmetic and the memory traffic of each layer of a plan, counted from its shapes."""

from collections.abc import Iterable
from dataclasses import dataclass

from facedet_fast.detector.layers import IMAGE
from facedet_fast.detector.plan import Plan
from facedet_fast.detector.pyramid import Level
from facedet_fast.ops.geometry import output_size

_ELEMENT_BYTES = {"int8": 1, "float16": 2, "float32": 4}


@dataclass(frozen=True)
class LayerCost:
    name: str
    shape: str
    flops: int  # two for each multiply-add of the direct method
    bytes: int  # input, shortcut, weights and output, each moved once for each level
    seconds: float = 0.0


def count_layers(plan: Plan, levels: Iterable[Level], precision: str) -> list[LayerCost]:
    """Return each layer's cost over all the levels, with no time yet."""
    costs, element = [], _ELEMENT_BYTES[precision]
    sides = {IMAGE: [(level.rows, level.columns) for level in levels]}
    stored = {IMAGE: sum(3 * rows * columns for rows, columns in sides[IMAGE])}
    for layer in plan.layers:
        kernel, stride, inputs = layer.kernel, layer.stride, plan.grids[layer.source].channels
        sides[layer.name] = [
            (
                output_size(rows + 2 * layer.padding, kernel, stride),
                output_size(columns + 2 * layer.padding, kernel, stride),
            )
            for rows, columns in sides[layer.source]
        ]
        pixels = sum(rows * columns for rows, columns in sides[layer.name])
        weights = 0 if layer.kind == "pool" else plan.folded[layer.name].weight.size
        stored[layer.name] = pixels * layer.channels * (4 if layer.kind == "head" else element)
        features = sum(stored[name] for name in (layer.source, layer.shortcut, layer.name) if name)
        shape = (
            f"{kernel}x{kernel}{f'/{stride}' if stride > 1 else ''}, {inputs} to {layer.channels}"
        )
        moved = features + weights * element * len(sides[IMAGE])
        costs.append(LayerCost(layer.name, shape, 2 * pixels * weights, moved))
    return costs
