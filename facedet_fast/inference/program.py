"""Divides a trace into native runs, with the calls that stay in torch between them."""

import inspect
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, fx
from torch.utils import _pytree as pytree

from facedet_fast.capture.operations import is_in_place, is_size, name_of
from facedet_fast.capture.recording import Trace
from facedet_fast.graph.nodes import Conv, GatherChannels, PermuteChannels
from facedet_fast.inference.builder import Feature, RunBuilder, Unsupported
from facedet_fast.inference.fused_run import FusedRun
from facedet_fast.inference.layers import LAYER_RULES
from facedet_fast.inference.views import VIEW_RULES
from facedet_fast.ops.backends import Backend


class TorchCall(NamedTuple):
    """A call that stays in torch, the module that makes it, and why."""

    function: str
    path: str
    reason: str


class Program:
    """A function of a trace's inputs, which raises if they do not fit it. It has no effects."""

    def __init__(self, trace: Trace, backend: Backend) -> None:
        self.is_current, self._structure = trace.tripwire.is_current, trace.structure
        self._is_one_leaf = trace.structure.is_leaf()
        partition = _Partition(trace.graph, backend)
        self.runs, self.fused, self.in_torch = partition.runs, partition.fused, partition.in_torch
        self._forward = fx.GraphModule(partition.attributes, partition.graph).forward

    def __call__(self, inputs: list[Tensor]) -> Any:
        leaves = self._forward(*inputs)
        return leaves[0] if self._is_one_leaf else pytree.tree_unflatten(leaves, self._structure)


class _Partition:
    """Builds a graph in which each run is one call.

    A run stays open until torch needs one of its results or changes a tensor. Other calls of
    torch's move ahead of it.
    """

    def __init__(self, source: fx.Graph, backend: Backend) -> None:
        self.graph = fx.Graph()
        self.attributes: dict[str, Any] = {}
        self.runs: list[FusedRun] = []
        self.fused: list[str] = []  # the names of the functions in the runs
        self.in_torch: list[TorchCall] = []
        self._backend = backend
        self._copies: dict[fx.Node, fx.Node] = {}
        self._run = RunBuilder({})
        for node in source.nodes:
            if node.op == "placeholder":
                self._copy(node)
            elif node.op == "output":
                self._close_run()
                self._copy(node)
            elif node.op != "get_attr":
                self._place(node)

    def _place(self, call: fx.Node) -> None:
        run = self._run
        reads_run = any(source in run.values for source in call.all_input_nodes)
        try:
            value, is_view = (None, True) if is_size(call) and reads_run else _lower(run, call)
        except Unsupported as reason:
            if reads_run or is_in_place(call):
                self._close_run()
            self._leave(call, str(reason))
            return
        run.values[call] = value
        if is_view:
            run.views.add(call)

    def _close_run(self) -> None:
        run, self._run = self._run, RunBuilder(self._run.earlier)
        needed = {call for call in run.values if any(u not in run.values for u in call.users)}
        for call in reversed(run.values):
            if call in needed and call in run.views:
                needed.update(call.all_input_nodes)
        results = [call for call in run.values if call in needed and call not in run.views]
        plan = run.plan([call.name for call in results])
        features = {call: one for call, one in run.values.items() if isinstance(one, Feature)}
        run.earlier.update(run.inputs | features)
        if run.device is None or not any(isinstance(node, Conv) for node in plan.graph.nodes):
            for call in run.values:
                self._leave(call, "no convolution is fused with it")
            return

        flat = [features[call].is_flat for call in results]
        fused = FusedRun(plan, run.layouts, flat, run.device, self._backend)
        target = self._attribute(f"run_{len(self.runs)}", fused)
        inputs = [self._copies[source] for source in run.inputs if source.name in plan.graph.inputs]
        outputs = self.graph.call_method("run", (target, *inputs))
        for nth, call in enumerate(results):
            self._copies[call] = self.graph.call_function(operator.getitem, (outputs, nth))
        for call in run.values:
            if call in needed and call in run.views:
                self._copy(call)
        self.runs.append(fused)
        self.fused += [name_of(call) for call in run.values if call not in run.views]

    def _leave(self, call: fx.Node, reason: str) -> None:
        self._copy(call)
        if not is_size(call) and name_of(call) not in ("expect", "assert"):
            self.in_torch.append(TorchCall(name_of(call), call.meta["path"], reason))

    def _copy(self, node: fx.Node) -> None:
        for source in node.all_input_nodes:
            if source.op == "get_attr":
                self._copies[source] = self._attribute(source.name, source.meta["value"])
        self._copies[node] = self.graph.node_copy(node, self._copies.__getitem__)

    def _attribute(self, name: str, value: Any) -> fx.Node:
        self.attributes[name] = value
        return self.graph.create_node("get_attr", name)


def _lower(run: RunBuilder, call: fx.Node) -> tuple[Any, bool]:
    """Add a call to the run. Return its value there, and whether it is a view."""
    name = name_of(call)
    rule: Callable[..., Any] | None = LAYER_RULES.get(name) or VIEW_RULES.get(name)
    if rule is None or is_size(call):
        raise Unsupported("it has no kernel")
    if is_in_place(call):
        _check_private(run, call)
    try:
        inspect.signature(rule).bind(run, call.name, *call.args, **call.kwargs)
    except TypeError:
        raise Unsupported("it has an option that the kernel lacks") from None
    try:
        with np.errstate(all="ignore"):  # weights that are not finite are refused
            value = rule(run, call.name, *call.args, **call.kwargs)
    except (TypeError, ValueError) as error:
        raise Unsupported("an option depends on the input, or is out of range") from error
    if is_in_place(call) and value[1:] != run.values[call.all_input_nodes[0]][1:]:
        raise Unsupported("it would change its argument's shape")
    return value, name not in LAYER_RULES and not _is_unshared_copy(run, call)


def _is_unshared_copy(run: RunBuilder, call: fx.Node) -> bool:
    """Whether a view rule made a node, and nothing could tell its result from a copy."""
    node, source = run.nodes.get(call.name), call.all_input_nodes[0]
    if not isinstance(node, GatherChannels):
        return isinstance(node, PermuteChannels)
    is_private = source in run.values and source not in run.views and len(source.users) == 1
    return is_private and node.parts[0].length == run.values[source].channels


def _check_private(run: RunBuilder, call: fx.Node) -> None:
    """An in-place call may return a new tensor instead, if no view will show the old one."""
    target = call.all_input_nodes[0]
    is_own = target in run.values and target not in run.views
    is_viewed = any(
        user in run.views and not is_size(user) and name_of(user) != "expect"
        for user in target.users
    )
    is_layer = name_of(call) in LAYER_RULES
    if not (call.meta.get("replaces_argument") and is_layer and is_own) or is_viewed:
        raise Unsupported("it changes in place a tensor that torch holds")
