"""Merges each scale, bias, sum and activation of a plan into the node that it follows."""

from collections import Counter

import numpy as np

from facedet_fast.graph.folding import scale_filters
from facedet_fast.graph.nodes import Affine, Conv, Node, inputs_of
from facedet_fast.graph.tensor_graph import Parameters, TensorGraph, TensorPlan


def fuse(plan: TensorPlan) -> TensorPlan:
    """Return a plan with the same inputs and results, and fewer nodes.

    Each `Affine` of `plan` must have only one of parameters, a residual and an activation.
    """
    graph, parameters = plan.graph, dict(plan.parameters)
    readers = Counter(name for node in graph.nodes for name in inputs_of(node))
    readers.update(graph.outputs)
    position = {node.name: nth for nth, node in enumerate(graph.nodes)}
    nodes: dict[str, Node] = {}
    for node in graph.nodes:
        for step in _orders(node, position):
            before = nodes[step.input]
            if readers[before.name] == 1 and (merged := _merge(before, step, parameters)):
                # It takes the later node's place, where any residual is ready.
                del nodes[before.name]
                node = merged
                break
        nodes[node.name] = node
    kept = {name: value for name, value in parameters.items() if name in nodes}
    return TensorPlan(TensorGraph(tuple(nodes.values()), graph.outputs), kept)


def _orders(node: Node, position: dict[str, int]) -> list[Affine]:
    """The ways to see a node as a step after its input. A sum may follow either of its terms."""
    if not isinstance(node, Affine):
        return []
    if node.residual is None:
        return [node]
    # The later term comes first, so that layers which stream into each other stay neighbours.
    earlier, later = sorted((node.input, node.residual), key=position.__getitem__)
    return [
        node._replace(input=later, residual=earlier),
        node._replace(input=earlier, residual=later),
    ]


def _merge(before: Node, step: Affine, parameters: dict[str, Parameters]) -> Node | None:
    """Return one node that does both and store its parameters, or return None."""
    if not isinstance(before, Conv | Affine):
        return None
    own, merged = parameters.get(before.name), before._replace(name=step.name)
    if step.activation:
        if before.activation:
            return None
        merged = merged._replace(activation=step.activation, slope=step.slope)
    elif before.residual:
        return None
    elif step.residual:
        if isinstance(merged, Conv):
            merged = merged._replace(residual_after_activation=bool(before.activation))
        elif before.activation:
            return None
        merged = merged._replace(residual=step.residual)
    else:
        if before.activation or own is None:
            return None
        scale, shift = parameters[step.name]
        with np.errstate(all="ignore"):
            own = Parameters(scale_filters(own.weight, scale), own.bias * scale + shift)
        if not (np.isfinite(own.weight).all() and np.isfinite(own.bias).all()):
            return None
    if own is not None:
        parameters[step.name] = own
    return merged
