"""Makes in-place writes part of a graph's data flow, so that its edges tell the whole story."""

from typing import Any

from torch import Tensor, fx

from facedet_fast.capture.tracing import Capture, label_of


def link_writes(
    captured: Capture, example: Tensor
) -> tuple[dict[fx.Node, fx.Node], dict[fx.Node, Any]]:
    """Have each later reader of an overwritten tensor read the node that wrote it.

    Returns:
        For each node that writes in place, the input that it overwrites. Then every node's value
        for the example, as the run left it.

    Raises:
        ValueError: for a write to the model's own state, or one that is read through a view.
    """
    finder = _WriteFinder(captured)
    finder.run(example.clone())
    order = {node: position for position, node in enumerate(captured.graph.nodes)}
    writes = {}
    for writer, tensor in finder.written.items():
        problem = f"layer {label_of(writer, captured.root)} writes in place to"
        earlier = [node for node in order if order[node] < order[writer]]
        for alias in (node for node in earlier if _same_storage(finder.env[node], tensor)):
            readers = [user for user in alias.users if order[user] > order[writer]]
            if alias.op == "get_attr":
                raise ValueError(f"{problem} a weight, a buffer or a constant")
            if readers and not (finder.env[alias] is tensor is finder.env[writer]):
                raise ValueError(f"{problem} a tensor that is then read through another view")
            for reader in readers:
                reader.replace_input_with(alias, writer)
        writes[writer] = next(n for n in writer.all_input_nodes if finder.env[n] is tensor)
    return writes, finder.env


class _WriteFinder(fx.Interpreter):
    """Runs a graph, and notes the tensor that each node changes."""

    def __init__(self, captured: Capture) -> None:
        super().__init__(captured.root, garbage_collect_values=False, graph=captured.graph)
        self.written: dict[fx.Node, Tensor] = {}

    def run_node(self, n: fx.Node) -> Any:
        inputs = [self.env[node] for node in n.all_input_nodes]
        versions = [(value, value._version) for value in inputs if isinstance(value, Tensor)]
        result = super().run_node(n)
        # Views share one version, so an input that is also the result is the one that was written.
        for tensor, version in versions:
            if tensor._version != version and (n not in self.written or tensor is result):
                self.written[n] = tensor
        return result


def _same_storage(value: Any, tensor: Tensor) -> bool:
    return isinstance(value, Tensor) and value.untyped_storage() is tensor.untyped_storage()
