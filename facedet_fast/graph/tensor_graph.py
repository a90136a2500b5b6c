"""The graph of a network from float tensors to float tensors, which may hold every kind of node."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from facedet_fast.graph.nodes import (
    GatherChannels,
    Input,
    Node,
    ScaleChannels,
    inputs_of,
    output_channels,
    output_side,
    residual_of,
)


@dataclass(frozen=True, eq=False)
class TensorGraph:
    """Nodes in the order in which they run, and the names of those whose results are returned.

    The outputs are in the nodes' order, and later nodes may read them too.

    Example:
        >>> graph = TensorGraph((Input("x", 8), MaxPool("pool", "x")), ("pool",))
        >>> graph.channels["pool"], graph.sides([100], axis=0)["pool"]
        (8, 50)
    """

    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The names of the `Input` nodes."""
        return tuple(node.name for node in self.nodes if isinstance(node, Input))

    @cached_property
    def channels(self) -> dict[str, int]:
        """The channels of each node's output, by name."""
        channels: dict[str, int] = {}
        for node in self.nodes:
            channels[node.name] = output_channels(node, channels)
        return channels

    def sides(self, input_sides: Sequence[int], axis: int) -> dict[str, int]:
        """Return each node's height (axis 0) or width by name, from those of the inputs.

        Raises:
            ValueError: a node has no output at that size, or joins tensors of different sizes.
        """
        sides = dict(zip(self.inputs, input_sides, strict=True))
        for node in self.nodes:
            side = sides[node.name] = output_side(node, sides, axis)
            if side < 1:
                raise ValueError(f"the input is too small for {node.name!r}")
            joined = inputs_of(node) if isinstance(node, GatherChannels) else [residual_of(node)]
            if any(name is not None and sides[name] != side for name in joined):
                raise ValueError(f"{node.name!r} joins tensors of different sizes")
            if isinstance(node, ScaleChannels) and sides[node.gate] != 1:
                raise ValueError(f"the gate of {node.name!r} is not one pixel")
        return sides


class Parameters(NamedTuple):
    """A `Conv`'s weight [outputs,rows,columns,inputs of a group] or an `Affine`'s scale; a bias."""

    weight: np.ndarray
    bias: np.ndarray


class TensorPlan(NamedTuple):
    """A graph, and by name the float32 parameters of the nodes that have any."""

    graph: TensorGraph
    parameters: dict[str, Parameters]
