"""Traces a module with torch.fx, and compares the graph with the module."""

import threading
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn

from facedet_fast.capture.hazards import find_hazards
from facedet_fast.capture.operations import AssigningProxy
from facedet_fast.ops.modules import Conv2dUnfold

_TRACING = threading.Lock()  # torch.fx patches nn.Module while it traces


class Capture(NamedTuple):
    """A graph of one input. Its targets are paths in `root`, whose only child is the module."""

    root: nn.Module
    graph: fx.Graph

    def values(self, input: Tensor) -> dict[fx.Node, Any]:
        """The value of every node."""
        interpreter = fx.Interpreter(self.root, garbage_collect_values=False, graph=self.graph)
        interpreter.run(input.clone())
        return interpreter.env

    def check(self, input: Tensor) -> None:
        """Compare with the module, which may branch on what a trace hides, or keep a state.

        Both run the same kernels of torch, so they agree at any size of input.
        """
        found = fx.Interpreter(self.root, graph=self.graph).run(input.clone())
        expected = self.root(input.clone())
        alike = found.shape == expected.shape and found.dtype == expected.dtype
        if not (alike and torch.allclose(found, expected, rtol=1e-6, atol=0, equal_nan=True)):
            raise ValueError(
                "the model does something that its torch.fx trace does not show, such as drawing "
                "random numbers, keeping a state or testing whether a value is a tensor"
            )


def capture(module: nn.Module) -> Capture:
    """Trace a call of `module` on one tensor.

    Raises:
        ValueError: naming a hazard, or what torch.fx could not follow.
    """
    for hazard in find_hazards(module):
        raise ValueError(f"{hazard}, which a trace cannot follow")
    # As a child, it is traced through its own `__call__`, with its arguments' defaults.
    root = nn.Sequential(module)
    try:
        with _TRACING:
            return Capture(root, _Tracer().trace(root))
    except (fx.proxy.TraceError, NameError, RuntimeError, TypeError) as error:
        raise ValueError(f"torch.fx cannot trace the model: {error}") from error


def label_of(node: fx.Node, root: nn.Module) -> str:
    """A call as its author would know it, such as `'features.0' (Conv2d)`."""
    if node.op == "call_module":
        kind = type(root.get_submodule(str(node.target))).__name__
        return f"{str(node.target).removeprefix('0.')!r} ({kind})"
    return f"{node.name!r} ({getattr(node.target, '__name__', node.target)})"


class _Tracer(fx.Tracer):
    def proxy(self, node: fx.Node) -> fx.Proxy:
        return AssigningProxy(node, self)

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return type(m) is Conv2dUnfold or super().is_leaf_module(m, module_qualified_name)
