"""The graph of a network that reads an image's pixels, as a weights file holds it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

from facedet_fast.graph.nodes import (
    IMAGE,
    Conv,
    ImageNode,
    MaxPool,
    inputs_of,
    output_side,
    padding_of,
    residual_of,
)
from facedet_fast.ops.checks import check_choice, integer, number

_KINDS: dict[str, type[ImageNode]] = {"conv": Conv, "max_pool": MaxPool}  # by their names in a file
# Options that only `TensorGraph`'s runners have. Here they keep their defaults, and are not stored.
_TENSOR_OPTIONS = (
    "padding",
    "dilation",
    "groups",
    "slope",
    "residual_after_activation",
    "ceil_mode",
)


class Grid(NamedTuple):
    """Cell i of a node's output is centred at `centre + i * stride` in the image."""

    channels: int
    stride: int
    centre: float


class Level(NamedTuple):
    """A size at which a network sees an image.

    Each pixel is the mean over `step` pixels a side of the level before, or of the image.
    """

    rows: int
    columns: int
    step: float


@dataclass(frozen=True, eq=False)
class Graph:
    """A network from RGB pixels to feature maps.

    Args:
        nodes: in the order in which they run. The first, and only the first, reads `IMAGE`.
        outputs: the names of the nodes whose results are returned, in that order too.
        pixel_mean, pixel_scale: a byte of the image is read as `(byte - mean) / scale`.

    Raises:
        TypeError, ValueError: naming the node that cannot be run, and why.

    Example:
        >>> graph = Graph((Conv("stem", IMAGE, 16, stride=2), MaxPool("pool", "stem")), ("pool",))
        >>> graph.grids["pool"], graph.sides(100)["pool"]
        (Grid(channels=16, stride=4, centre=0.5), 25)
    """

    nodes: tuple[ImageNode, ...]
    outputs: tuple[str, ...]
    pixel_mean: float = 0.0
    pixel_scale: float = 1.0
    grids: dict[str, Grid] = field(init=False, repr=False)  # of the image and each node, by name

    def __post_init__(self) -> None:
        check_between("pixel_mean", self.pixel_mean, 0, 255)
        check_between("pixel_scale", self.pixel_scale, 1 / 256, 256)
        object.__setattr__(self, "grids", {IMAGE: Grid(3, 1, 0.5)})
        outputs = set(self.outputs)
        for node in self.nodes:
            try:
                self.grids[node.name] = self._grid_of(node, outputs)
            except (TypeError, ValueError) as error:
                raise type(error)(f"node {node.name!r}: {error}") from None
        in_order = [node.name for node in self.nodes if node.name in outputs]
        if not self.outputs or list(self.outputs) != in_order:
            raise ValueError(f"outputs must name some nodes, in their order, got {self.outputs!r}")

    def sides(self, image_side: int) -> dict[str, int]:
        """Return the height of the image and of each node's output, by name; or the widths.

        Raises:
            ValueError: a node has no output at that size, or its residual does not cover it.
        """
        sides = {IMAGE: image_side}
        for node in self.nodes:
            side = output_side(node, sides, axis=0)
            if side < 1:
                raise ValueError(f"a side of {image_side} pixels is too small for {node.name!r}")
            residual = residual_of(node)
            if residual is not None and sides[residual] * self.residual_zoom(node) < side:
                raise ValueError(
                    f"the residual of node {node.name!r} is smaller than the node, "
                    f"on a side of {image_side} pixels"
                )
            sides[node.name] = side
        return sides

    @cached_property
    def smallest_side(self) -> int:
        """The least power of two that `sides` accepts.

        Raises:
            ValueError: none does, up to 256.
        """
        for side in 1, 2, 4, 8, 16, 32, 64, 128:
            with suppress(ValueError):
                return self.sides(side)[IMAGE]
        return self.sides(256)[IMAGE]

    def residual_zoom(self, node: ImageNode) -> int:
        """Return 2 if the node's residual has half its resolution, and else 1."""
        return self.grids[residual_of(node) or node.name].stride // self.grids[node.name].stride

    def to_json(self) -> dict[str, Any]:
        """Return the graph as plain values, which `from_json` reads."""
        return {
            "nodes": [_node_to_json(node) for node in self.nodes],
            "outputs": list(self.outputs),
            "pixel_mean": self.pixel_mean,
            "pixel_scale": self.pixel_scale,
        }

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        """Undo `to_json`. A kind of node or a field that this release lacks is an error."""
        nodes = tuple(_node_from_json(**node) for node in fields["nodes"])
        return cls(**{**fields, "nodes": nodes, "outputs": tuple(fields["outputs"])})

    def _grid_of(self, node: ImageNode, outputs: set[str]) -> Grid:
        """Check a node against those before it, and return its grid."""
        if not isinstance(node.name, str) or not node.name or node.name in self.grids:
            raise ValueError("its name must be a string that no other node has")
        if not isinstance(node, Conv | MaxPool):
            raise TypeError(f"a network on images cannot run a {type(node).__name__}")
        for option, default in node._field_defaults.items():
            if option in _TENSOR_OPTIONS and getattr(node, option) != default:
                raise ValueError(f"a network on images cannot run {option}={getattr(node, option)}")
        for name in inputs_of(node):
            if name not in self.grids or name in outputs:
                raise ValueError(f"it reads {name!r}, which is an output or is no earlier node")
        is_first = len(self.grids) == 1
        if residual_of(node) == IMAGE or (node.input == IMAGE) != is_first:
            raise ValueError("only the first node may read the image, as its input")
        channels, stride, centre = self.grids[node.input]
        centre += ((integer("kernel", node.kernel, 1) - 1) / 2 - padding_of(node)) * stride
        stride *= integer("stride", node.stride, 1)
        if isinstance(node, MaxPool):
            if is_first:
                raise ValueError("the first node must be a convolution")
            return Grid(channels, stride, centre)

        channels = integer("channels", node.channels, 1)
        check_choice("activation", node.activation, ("relu", None))
        check_choice("batch_norm", node.batch_norm, (True, False))
        if node.residual is not None:
            residual = self.grids[node.residual]
            if residual.channels != channels:
                raise ValueError(f"its residual has {residual.channels} channels, not {channels}")
            if residual.stride not in (stride, 2 * stride):
                raise ValueError(
                    f"its residual is at stride {residual.stride}, not {stride} or {2 * stride}"
                )
        return Grid(channels, stride, centre)


def check_between(name: str, value: object, lowest: float, highest: float) -> None:
    """Raise a TypeError or ValueError that names `value`, unless it is a number in that range."""
    if not lowest <= number(name, value) <= highest:
        raise ValueError(f"{name} must be between {lowest} and {highest}, got {value}")


def _node_to_json(node: ImageNode) -> dict[str, Any]:
    kind = next(name for name, kind in _KINDS.items() if isinstance(node, kind))
    stored = {key: value for key, value in node._asdict().items() if key not in _TENSOR_OPTIONS}
    return {"kind": kind, **stored}


def _node_from_json(kind: str, **fields: Any) -> ImageNode:
    check_choice("a node's kind", kind, tuple(_KINDS))
    return _KINDS[kind](**fields)
