"""What is known of a recorded call from its name: what it returns, and what memory it touches."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

from torch import fx

# They return a new tensor, unless they are asked to work in place.
_FRESH_NAMES = """
    conv1d conv2d conv3d conv_transpose2d linear matmul bmm scaled_dot_product_attention
    batch_norm group_norm instance_norm layer_norm rms_norm normalize softmax log_softmax
    max_pool2d avg_pool2d adaptive_avg_pool2d adaptive_max_pool2d interpolate pad mean sum amax
    relu relu6 hardtanh leaky_relu prelu elu gelu silu mish sigmoid tanh hardswish hardsigmoid
    add sub rsub mul div truediv neg pow exp sqrt rsqrt clamp cat concat concatenate stack clone
    channel_shuffle pixel_shuffle zeros_like ones_like new_zeros new_ones
"""
# They return a tensor that may share the memory of their first argument, and of no other.
_VIEW_NAMES = """
    view reshape flatten unflatten permute transpose squeeze unsqueeze expand expand_as view_as
    narrow contiguous detach to float type_as getitem
"""
_FRESH, _VIEWS = frozenset(_FRESH_NAMES.split()), frozenset(_VIEW_NAMES.split())
_SPLITS = frozenset({"chunk", "split"})
# `x += y` and its relatives, and the operators that they stand for on an immutable value.
ASSIGNMENTS = {
    getattr(operator, f"i{name}"): getattr(operator, f"__{name}__")
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
}
_ASSIGNMENT_NAMES = frozenset(assignment.__name__ for assignment in ASSIGNMENTS)


class AssigningProxy(fx.Proxy):
    """torch's records `x += y` as `x = x + y`, which other names for x would not see."""


def _recording(operation: Callable[[Any, Any], Any]) -> Callable[[fx.Proxy, Any], fx.Proxy]:
    def method(self: fx.Proxy, other: Any) -> fx.Proxy:
        return self.tracer.create_proxy("call_function", operation, (self, other), {})

    return method


for _assignment in ASSIGNMENTS:
    setattr(AssigningProxy, f"__{_assignment.__name__}__", _recording(_assignment))


def name_of(node: fx.Node) -> str:
    """The name of a function or method, the same for its in-place and operator forms."""
    name = _full_name(node).strip("_")
    return name[1:] if name in _ASSIGNMENT_NAMES else name


def is_in_place(node: fx.Node) -> bool:
    """Whether a call changes its first argument."""
    return changes_argument(_full_name(node), node.kwargs)


def changes_argument(name: str, keywords: Mapping[str, object]) -> bool:
    """Whether a torch function of that name changes a tensor that it is given."""
    if name.strip("_") in (*_ASSIGNMENT_NAMES, "setitem", "set"):
        return True
    ends_in_underscore = (
        name.endswith("_") and not name.endswith("__") and name not in ("and_", "or_")
    )
    return ends_in_underscore or bool(keywords.get("inplace")) or keywords.get("out") is not None


def is_size(node: fx.Node) -> bool:
    """Whether a node's value is a shape, or a number computed from shapes."""
    return node.meta.get("is_size", False)


def is_tensor(node: fx.Node) -> bool:
    """Whether a node's value is certainly a tensor."""
    if node.op in ("placeholder", "get_attr"):
        return True
    name = name_of(node)
    if name == "getitem":
        source = node.all_input_nodes[0]
        is_part = name_of(source) in _SPLITS and isinstance(node.args[1], int)
        return is_part or is_tensor(source)
    return not is_size(node) and (name in _FRESH or name in _VIEWS)


def memory_of(node: fx.Node) -> set[fx.Node]:
    """The inputs and constants whose memory a node's value may share."""
    if node.op in ("placeholder", "get_attr"):
        return {node}
    name, sources = name_of(node), node.all_input_nodes
    if is_size(node) or (name in _FRESH and not is_in_place(node)):
        return set()
    if name in _VIEWS or name in _SPLITS or is_in_place(node):
        sources = sources[:1]
    return set().union(*(source.meta["memory"] for source in sources))


def likely_rank(node: fx.Node) -> int:
    """A guess at a tensor's number of dimensions."""
    name, arguments = name_of(node), node.args[1:]
    if name == "flatten" and len(arguments) < 3:
        start = arguments[0] if arguments else node.kwargs.get("start_dim", 0)
        return start + 1 if isinstance(start, int) and start >= 0 else 4
    if name in ("view", "reshape") and arguments:
        return len(arguments[0]) if isinstance(arguments[0], tuple | list) else len(arguments)
    if name == "mean" and len(arguments) == 1 and not node.kwargs.get("keepdim"):
        return 2 if isinstance(arguments[0], tuple | list) else 3
    if name in ("unsqueeze", "squeeze") and arguments:
        return node.all_input_nodes[0].meta["rank"] + (1 if name == "unsqueeze" else -1)
    if name == "conv2d" or not node.all_input_nodes:
        return 4
    return node.all_input_nodes[0].meta["rank"]


def _full_name(node: fx.Node) -> str:
    return node.target if isinstance(node.target, str) else node.target.__name__
