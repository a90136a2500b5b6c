"""Reads weights and checkpoints of format 1, whose models' settings were constants in the code."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from facedet_fast.detector.model import SINGLE_STAGE
from facedet_fast.graph import Graph
from facedet_fast.graph.folding import ACTIVATION_MAX
from facedet_fast.graph.weights import Weights
from facedet_fast.ops.checks import check_choice

_FACE_HEIGHTS = {8: [7.0, 36.0], 16: [24.0, 220.0]}  # by the head's stride
_SINGLE_STAGE_SETTINGS = {
    "outputs": ["score", "box"],
    "calibration": {"gain": 2.5, "shift": -1.25},
    "threshold": 0.65,
    "smallest_face": 12,
    "level_heights": [30, 200],
}
_WINDOW_SETTINGS = {"threshold": 0.5, "min_face": 40, "smallest_face": 24, "even_support": 7.0}

# Training leaves no run of zero bytes this long: even a weight that decays to nothing keeps its
# sign. A lost disk sector is four times as long.
_ZERO_RUN = bytes(128)
# Where most of either kind are zero, the network was never trained.
_ZERO_UNTIL_TRAINED = (".bias", ".running_mean")


def from_format_1(weights: Weights) -> Weights:
    """Return what format 2 would have stored. The header still says version 1.

    Raises:
        ValueError: the file has a stretch of zeros, or its layers make no network.
    """
    path, header, tensors = weights
    if "checkpoint" in header:  # it describes no model, and only its network is never zero
        _check_for_zeros(weights, prefix="network.")
        return weights
    _check_for_zeros(weights, prefix="")
    if weights.architecture != SINGLE_STAGE:
        return Weights(path, header | _WINDOW_SETTINGS, tensors)
    with weights.blamed():
        header = header | _single_stage_header(header["layers"])
    del header["layers"]
    return Weights(path, header, {_new_name(name): value for name, value in tensors.items()})


def _check_for_zeros(weights: Weights, prefix: str) -> None:
    """Format 1 has no checksum, but an interrupted copy or download leaves zeros."""
    tensors = {name: value for name, value in weights.tensors.items() if name.startswith(prefix)}
    all_zero = {name for name, value in tensors.items() if not value.tobytes().strip(b"\0")}
    untrained = set()
    for suffix in _ZERO_UNTIL_TRAINED:
        alike = {name for name in tensors if name.endswith(suffix)}
        if 2 * len(alike & all_zero) > len(alike):
            untrained |= alike & all_zero
    for name in sorted(tensors.keys() - untrained):
        no_variance = name in all_zero and name.endswith(".running_var")
        if no_variance or _ZERO_RUN in tensors[name].tobytes():
            raise ValueError(f"{weights.path}: damaged: tensor {name!r} has a stretch of zeros")


def _new_name(name: str) -> str:
    node, _, part = name.rpartition(".")
    return f"{node}.{ACTIVATION_MAX}" if part == "ceiling" else name


def _single_stage_header(layers: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    nodes = [_node(**layer) for layer in layers]
    outputs = [layer["name"] for layer in layers if layer.get("kind") == "head"]
    graph = {"nodes": nodes, "outputs": outputs, "pixel_mean": 128, "pixel_scale": 64}
    grids, heads = Graph.from_json(graph).grids, []
    for name in outputs:
        check_choice(f"the stride of head {name!r}", grids[name].stride, _FACE_HEIGHTS)
        heads.append({"name": name, "face_heights": _FACE_HEIGHTS[grids[name].stride]})
    return copy.deepcopy({"graph": graph, "heads": heads, **_SINGLE_STAGE_SETTINGS})


def _node(
    name: str,
    source: str,
    channels: int,
    kernel: int = 3,
    stride: int = 1,
    shortcut: str | None = None,
    kind: str = "relu",
) -> dict[str, Any]:
    check_choice(f"the kind of layer {name!r}", kind, ("relu", "linear", "head", "pool"))
    node = {"name": name, "input": source, "kernel": kernel, "stride": stride}
    if kind == "pool":
        return {"kind": "max_pool", **node}
    return {
        "kind": "conv",
        **node,
        "channels": channels,
        "residual": shortcut,
        "activation": "relu" if kind == "relu" else None,
        "batch_norm": kind != "head",
    }
