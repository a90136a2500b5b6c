"""A plan on the CPU: one native call runs every node on every level of an image's pyramid."""

from functools import lru_cache
from typing import Any, Literal

import numpy as np

from facedet_fast import _core
from facedet_fast.graph.folding import Plan
from facedet_fast.graph.image_graph import Graph, Level
from facedet_fast.graph.nodes import Conv, padding_of
from facedet_fast.graph.quantize import Quantized, can_quantize, quantize, with_rgbx_stem
from facedet_fast.ops.backends.cpu import ACTIVATIONS

Precision = Literal["auto", "float32", "int8"]

INT8_NEEDS = 'the instruction set "avx2" or "avx512", or an Arm CPU with dot products'
_FACTOR_CHANNELS = 16  # the kernel reads factors a whole vector at a time


class CpuNetwork:
    """Holds a plan's weights, packed for the instruction set that is active when it is made.

    Args:
        precision: "auto" is "int8" where the processor and the graph allow, and else "float32".

    Raises:
        ValueError: "int8" was asked for where it cannot run.
    """

    band_pixels = 1 << 20  # how much of an image goes through the nodes at a time

    def __init__(self, plan: Plan, precision: Precision) -> None:
        graph = self.graph = plan.graph
        sum_bits = sum_bits_for(graph, precision)
        self.precision = "int8" if sum_bits else "float32"
        self.native = _core.Network(
            layers=_native_layers(with_rgbx_stem(plan), sum_bits),
            sum_bits=sum_bits,
            input_scale=1 / graph.pixel_scale,
            input_offset=-graph.pixel_mean / graph.pixel_scale,
        )

    def outputs(
        self, pixels: np.ndarray, levels: tuple[Level, ...], threads: int
    ) -> list[np.ndarray]:
        """uint8 [H,W,3] -> float32 [rows,columns,channels], by level and then by output."""
        sized = native_levels(self.graph, levels)
        return self.native.outputs(pixels, sized, self.band_pixels, threads)

    def region_outputs(
        self, pixels: np.ndarray, regions: np.ndarray, square: Level, threads: int
    ) -> np.ndarray:
        """Resize each of `regions`, int32 xyxy, to `square`: float32 [K,rows,columns,channels]."""
        (sized,) = native_levels(self.graph, (square,))
        return self.native.region_outputs(pixels, regions, sized, threads)

    def seconds(self, pixels: np.ndarray, levels: tuple[Level, ...], threads: int) -> list[float]:
        """Time one pass: each node over all the levels, and last the making of those levels."""
        sized = native_levels(self.graph, levels)
        return self.native.seconds(pixels, sized, self.band_pixels, threads)


def sum_bits_for(graph: Graph, precision: Precision) -> int:
    """Return the width of the integer sums with which `CpuNetwork` would run, or 0 for float32."""
    sum_bits = byte_sum_bits() if precision != "float32" and can_quantize(graph) else 0
    if precision == "int8" and not sum_bits:
        cause = INT8_NEEDS if can_quantize(graph) else "a network without a backbone"
        raise ValueError(f'precision="int8" needs {cause}')
    return sum_bits


def byte_sum_bits() -> int:
    """Return the width of int8's sums in the active instruction set: 32, 16, or 0 for no int8."""
    return next(filter(_core.sums_bytes_in, (32, 16)), 0)


@lru_cache(maxsize=256)
def native_levels(graph: Graph, levels: tuple[Level, ...]) -> tuple[_core.Level, ...]:
    """Return the levels as the compiled core takes them, with the size of every node's output."""
    return tuple(
        _core.Level(
            rows=rows,
            columns=columns,
            step=step,
            layer_rows=_node_sides(graph, rows),
            layer_columns=_node_sides(graph, columns),
        )
        for rows, columns, step in levels
    )


@lru_cache(maxsize=4096)  # images of many sizes still have few sides
def _node_sides(graph: Graph, image_side: int) -> tuple[int, ...]:
    sides = graph.sides(image_side)
    return tuple(sides[node.name] for node in graph.nodes)


def _native_layers(plan: Plan, sum_bits: int) -> list[_core.Layer]:
    graph = plan.graph
    position = {node.name: nth for nth, node in enumerate(graph.nodes)}
    quantized = quantize(plan, sum_bits) if sum_bits else {}
    layers = []
    for node in graph.nodes:
        fields: dict[str, Any] = {
            "input": position.get(node.input),
            "channels": graph.grids[node.name].channels,
            "kernel": (node.kernel, node.kernel),
            "stride": (node.stride, node.stride),
            "padding": (padding_of(node), padding_of(node)),
            "is_output": node.name in graph.outputs,
        }
        if not isinstance(node, Conv):
            layers.append(_core.Layer.max_pool(**fields))
            continue
        if sum_bits:
            fields |= _int8_arrays(quantized[node.name])
        else:
            fields["weight"], fields["bias"], _ = plan.folded[node.name]
        layers.append(
            _core.Layer.conv(
                residual=position[node.residual] if node.residual else None,
                upsample_residual=graph.residual_zoom(node) == 2,
                activation=ACTIVATIONS.index(node.activation),
                **fields,
            )
        )
    return layers


def _int8_arrays(quantized: Quantized) -> dict[str, Any]:
    if quantized.factors is None:
        return quantized._asdict()
    outputs, runs, sums = quantized.factors.shape
    by_run = np.zeros((runs, outputs + -outputs % _FACTOR_CHANNELS, sums), np.int16)
    by_run[:, :outputs] = quantized.factors.swapaxes(0, 1)
    return quantized._replace(factors=by_run)._asdict()
