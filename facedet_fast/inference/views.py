"""Rules for the torch functions that only pad, split or reshape, and the sizes that they are given.

Most add no node: they describe their result, for the rule that will read it.
"""

import operator
from collections.abc import Callable
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import fx

from facedet_fast.capture.operations import is_size, name_of
from facedet_fast.graph import nodes
from facedet_fast.inference.builder import Feature, RunBuilder, Unsupported
from facedet_fast.ops.checks import integer

_BATCH = "batch"


class Padded(NamedTuple):
    """A feature with zeros around it, which a convolution can add to its own padding."""

    feature: Feature
    padding: nodes.Padding


class Expanded(NamedTuple):
    """One pixel, repeated to the size of `like`."""

    pixel: Feature
    like: Feature


class Split(NamedTuple):
    """The result of `chunk` or `split` along the channels."""

    feature: Feature
    lengths: tuple[int, ...]


class Grouped(NamedTuple):
    """Half of a channel shuffle: [B,groups,C/groups,H,W], and then its transpose."""

    feature: Feature
    groups: int
    is_transposed: bool = False


def pad(
    run: RunBuilder, name: str, input: Any, pad: Any, mode: str = "constant", value: Any = None
) -> Padded:
    if mode != "constant" or value not in (None, 0) or len(pad) not in (2, 4):
        raise Unsupported("it does not pad the sides with zeros")
    left, right, top, bottom = (integer("pad", side, 0) for side in (*pad, 0, 0)[:4])
    return Padded(run.image(input), (top, left, bottom, right))


def flatten(run: RunBuilder, name: str, input: Any, start_dim: Any = 0, end_dim: Any = -1) -> Any:
    x = run.feature(input)
    if not x.is_pixel or (start_dim, end_dim) != (1, -1):
        raise Unsupported("it does not follow global pooling")
    return x._replace(is_flat=True)


def view(run: RunBuilder, name: str, input: Any, *shape: Any) -> Any:
    given = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape
    sizes = [_size(run, size) for size in given]
    source = run.values.get(input)
    x = source.feature if isinstance(source, Grouped) else run.feature(input)
    sides = [(x.name, 2), (x.name, 3)]
    if isinstance(source, Grouped):
        # The result is a copy, which only this call may see.
        is_private = len(input.users) == 1
        if is_private and source.is_transposed and _fits(sizes, [_BATCH, x.channels, *sides]):
            return _shuffled(run, name, x, source.groups, layout=False)
    elif x.is_pixel and _fits(sizes, [_BATCH, x.channels]):
        return x._replace(is_flat=True)
    elif x.is_pixel and _fits(sizes, [_BATCH, x.channels, 1, 1]):
        return x._replace(is_flat=False)
    elif len(sizes) == 5 and not x.is_flat:
        groups = sizes[1]
        divides = groups in range(2, x.channels) and x.channels % groups == 0
        if divides and _fits(sizes, [_BATCH, groups, x.channels // groups, *sides]):
            return Grouped(x, groups)
    raise Unsupported("it moves values between positions")


def transpose(run: RunBuilder, name: str, input: Any, dim0: Any, dim1: Any) -> Grouped:
    source = run.values.get(input)
    if not isinstance(source, Grouped) or source.is_transposed or {dim0, dim1} != {1, 2}:
        raise Unsupported("it moves values between positions")
    return source._replace(is_transposed=True)


def contiguous(run: RunBuilder, name: str, input: Any) -> Grouped | Feature:
    source = run.values.get(input)
    if isinstance(source, Grouped):
        return source
    x = run.feature(input)
    return run.add(nodes.GatherChannels(name, (nodes.Channels(x.name, 0, x.channels),)), x, False)


def channel_shuffle(run: RunBuilder, name: str, input: Any, groups: Any) -> Feature:
    x = run.image(input)
    if x.channels % integer("groups", groups, 1):
        raise Unsupported("its groups do not divide the channels")
    return _shuffled(run, name, x, groups, layout=None)


def expand_as(run: RunBuilder, name: str, input: Any, other: Any) -> Expanded:
    x, like = run.image(input), run.image(other)
    if not x.is_pixel or x.channels != like.channels:
        raise Unsupported("it does not repeat one pixel")
    return Expanded(x, like)


def chunk(run: RunBuilder, name: str, input: Any, chunks: Any, dim: Any = 0) -> Split:
    length = -(-run.feature(input).channels // integer("chunks", chunks, 1))
    return split(run, name, input, length, dim)


def split(run: RunBuilder, name: str, input: Any, lengths: Any, dim: Any = 0) -> Split:
    if dim != 1:
        raise Unsupported("it is not along the channels")
    x = run.feature(input)
    if not isinstance(lengths, tuple | list):
        step = integer("split_size", _size(run, lengths), 1)
        lengths = [min(step, x.channels - first) for first in range(0, x.channels, step)]
    lengths = tuple(integer("split_size", _size(run, length), 1) for length in lengths)
    if sum(lengths) != x.channels:
        raise Unsupported("its parts do not add up to the channels")
    return Split(x, lengths)


def getitem(run: RunBuilder, name: str, input: Any, index: Any) -> Feature:
    source = run.values.get(input)
    if isinstance(source, Split) and index in range(-len(source.lengths), len(source.lengths)):
        x, lengths = source
        first, length = list(accumulate(lengths[:-1], initial=0))[index], lengths[index]
    else:
        x, everything = run.feature(input), slice(None)
        batch, channels, *sides = index if isinstance(index, tuple) else (None, None)
        if x.is_flat and index == (everything, everything, None, None):
            return x._replace(is_flat=False)
        is_whole = all(part == everything for part in (batch, *sides))
        if x.is_flat or not is_whole or len(sides) > 2 or not isinstance(channels, slice):
            raise Unsupported("it does not select adjacent channels")
        first, end, step = channels.indices(x.channels)
        length = end - first
        if step != 1 or length < 1:
            raise Unsupported("it does not select adjacent channels")
    return run.add(nodes.GatherChannels(name, (nodes.Channels(x.name, first, length),)), x)


def expect(run: RunBuilder, name: str, value: Any, attribute: str, expected: Any) -> None:
    """Drop a check that the run is sure to pass."""
    source, known = run.values.get(value), {}
    if isinstance(source, Feature):
        known = {"ndim": 2 if source.is_flat else 4, "dtype": torch.float32, "device": run.device}
    elif isinstance(source, Split):
        known = {"length": len(source.lengths)}
    elif (feature := _shape_owner(run, value)) is not None:
        known = {"length": 2 if feature.is_flat else 4}
    elif isinstance(number := _size(run, value), int):
        known = {"truth": bool(number)}
    if attribute not in known or known[attribute] != expected:
        raise Unsupported("it checks a tensor of torch's")


def _shuffled(run: RunBuilder, name: str, x: Feature, groups: int, layout: bool | None) -> Feature:
    size = x.channels // groups
    order = tuple(group * size + nth for nth in range(size) for group in range(groups))
    return run.add(nodes.PermuteChannels(name, x.name, order), x, layout)


def _fits(sizes: list[Any], expected: list[Any]) -> bool:
    """Whether `view` would read these as the expected sizes. One may be left open, as -1."""
    if len(sizes) != len(expected) or sizes.count(-1) > 1:
        return False
    return all(size in (-1, wanted) for size, wanted in zip(sizes, expected, strict=True))


def _shape_owner(run: RunBuilder, node: fx.Node) -> Feature | None:
    """The feature whose whole shape a node is, if any."""
    is_shape = is_size(node) and name_of(node) in ("size", "getattr") and not node.kwargs
    if not is_shape or node.args[1:] not in ((), ("shape",)):
        return None
    return _known_feature(run, node.all_input_nodes[0])


def _known_feature(run: RunBuilder, tensor: fx.Node) -> Feature | None:
    feature = run.values.get(tensor) or run.inputs.get(tensor)
    return feature if isinstance(feature, Feature) else None


def _size(run: RunBuilder, size: Any) -> Any:
    """Return a size as an integer, `_BATCH` or (a feature's name, a dimension); or else None."""
    if not isinstance(size, fx.Node):
        return size
    if not is_size(size) or len(size.args) != 2:
        return None
    name, (first, second) = name_of(size), size.args
    if name in ("floordiv", "mod", "mul", "add", "sub", "eq", "ne"):
        operands = _size(run, first), _size(run, second)
        are_known = all(isinstance(operand, int) for operand in operands)
        are_known = are_known and not (name in ("floordiv", "mod") and operands[1] == 0)
        return getattr(operator, name)(*operands) if are_known else None
    if name not in ("size", "getitem") or not isinstance(first, fx.Node):
        return None
    feature = _known_feature(run, first) if name == "size" else _shape_owner(run, first)
    if feature is None or not isinstance(second, int):
        return None
    shape = [_BATCH, feature.channels, (feature.name, 2), (feature.name, 3)]
    return dict(enumerate(shape[: 2 if feature.is_flat else 4])).get(second)


VIEW_RULES: dict[str, Callable[..., Any]] = {
    "channel_shuffle": channel_shuffle,
    "chunk": chunk,
    "contiguous": contiguous,
    "expand_as": expand_as,
    "expect": expect,
    "flatten": flatten,
    "getitem": getitem,
    "pad": pad,
    "reshape": view,
    "split": split,
    "transpose": transpose,
    "view": view,
}
