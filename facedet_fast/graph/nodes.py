"""The typed nodes of a network, which name their inputs, and the shape of each one's output."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from facedet_fast.ops.checks import pair
from facedet_fast.ops.geometry import output_size

IMAGE = "image"  # the name by which the first node of a `Graph` reads the RGB pixels

type Size = Any  # one integer, or in a `TensorGraph` also (rows, columns)
type Padding = tuple[int, int, int, int]  # top, left, bottom, right


class Input(NamedTuple):
    """A tensor that the caller of a `TensorGraph` gives."""

    name: str
    channels: int


class Conv(NamedTuple):
    """A convolution, then BatchNorm or else a bias, plus `residual`, then `activation`.

    In a `Graph`, a residual with half the node's resolution is upsampled by repeating its pixels.
    """

    name: str
    input: str
    channels: int
    kernel: Size = 3
    stride: Size = 1
    residual: str | None = None
    activation: str | None = "relu"
    batch_norm: bool = True
    padding: Padding | None = None  # None is `padding_of` on every side
    dilation: Size = 1
    groups: int = 1
    slope: float = 0.01  # of "leaky_relu"
    residual_after_activation: bool = False


class MaxPool(NamedTuple):
    """The maximum of each channel over a window."""

    name: str
    input: str
    kernel: Size = 3
    stride: Size = 2
    padding: Padding | None = None
    ceil_mode: bool = False


class AveragePool(NamedTuple):
    """The mean of each channel over a whole window if `count_padding`, or else its part inside."""

    name: str
    input: str
    kernel: Size
    stride: Size
    padding: Padding
    ceil_mode: bool
    count_padding: bool


class GlobalAveragePool(NamedTuple):
    """The mean of each channel, as one pixel."""

    name: str
    input: str


class Affine(NamedTuple):
    """Each channel's scale and bias if the plan has them, plus `residual`, then `activation`."""

    name: str
    input: str
    residual: str | None = None
    activation: str | None = None
    slope: float = 0.01


class ScaleChannels(NamedTuple):
    """Each channel times its value in `gate`, which is one pixel: squeeze-and-excitation."""

    name: str
    input: str
    gate: str


class Channels(NamedTuple):
    """Some adjacent channels of a node."""

    input: str
    first: int
    length: int


class GatherChannels(NamedTuple):
    """The concatenation of `parts`, which have equal sides."""

    name: str
    parts: tuple[Channels, ...]


class PermuteChannels(NamedTuple):
    """Channel i is the input's channel `order[i]`."""

    name: str
    input: str
    order: tuple[int, ...]


class Upsample(NamedTuple):
    """Each pixel repeated `factor` times, as (rows, columns)."""

    name: str
    input: str
    factor: tuple[int, int]


type ImageNode = Conv | MaxPool  # the kinds that a `Graph`, and so a weights file, may hold
WindowNode = Conv | MaxPool | AveragePool  # not a `type`, which isinstance refuses
type Node = (
    Input
    | WindowNode
    | GlobalAveragePool
    | Affine
    | ScaleChannels
    | GatherChannels
    | PermuteChannels
    | Upsample
)


class Window(NamedTuple):
    """A sliding window, with each option as (rows, columns)."""

    kernel: tuple[int, int]
    stride: tuple[int, int]
    dilation: tuple[int, int]
    padding: Padding


def padding_of(node: WindowNode) -> int:
    """The default padding: an odd kernel is centred on its pixel, and an even one has none."""
    return node.kernel // 2 if node.kernel % 2 else 0


def window_of(node: WindowNode) -> Window:
    """A node's window, with its options written out."""
    dilation = node.dilation if isinstance(node, Conv) else 1
    return Window(
        pair("kernel", node.kernel, 1),
        pair("stride", node.stride, 1),
        pair("dilation", dilation, 1),
        node.padding or (padding_of(node),) * 4,
    )


def residual_of(node: Node) -> str | None:
    """The name of what a node adds to its result, if anything."""
    return node.residual if isinstance(node, Conv | Affine) else None


def inputs_of(node: Node) -> list[str]:
    """The names that a node reads."""
    if isinstance(node, Input):
        return []
    if isinstance(node, GatherChannels):
        return [part.input for part in node.parts]
    second = node.gate if isinstance(node, ScaleChannels) else residual_of(node)
    return [node.input] if second is None else [node.input, second]


def output_channels(node: Node, channels: Mapping[str, int]) -> int:
    """A node's channels, from those of the nodes that it reads."""
    if isinstance(node, Input | Conv):
        return node.channels
    if isinstance(node, GatherChannels):
        return sum(part.length for part in node.parts)
    return channels[node.input]


def output_side(node: Node, sides: Mapping[str, int], axis: int) -> int:
    """A node's height (axis 0) or width, from those of its inputs. It may be below 1."""
    if isinstance(node, Input):
        return sides[node.name]
    if isinstance(node, GlobalAveragePool):
        return 1
    side = sides[inputs_of(node)[0]]
    if isinstance(node, Upsample):
        return side * node.factor[axis]
    if not isinstance(node, WindowNode):
        return side
    kernel, stride, dilation, padding = window_of(node)
    before, after = padding[axis], padding[axis + 2]
    if not isinstance(node, Conv) and node.ceil_mode:
        # The last window may hang over the end, but must start inside the input.
        after = min(after + stride[axis] - 1, kernel[axis] - 1)
    return output_size(before + side + after, kernel[axis], stride[axis], 0, dilation[axis])
