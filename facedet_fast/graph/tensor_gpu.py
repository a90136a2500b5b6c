"""A plan of tensors on a GPU: a Triton launch for each fused convolution, and torch for the rest.

The rest only moves memory, and torch's kernels do that at full speed in channels_last.
"""

from collections.abc import Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from facedet_fast.graph import nodes
from facedet_fast.graph.tensor_graph import TensorPlan
from facedet_fast.ops.backends.gpu import kernel_module
from facedet_fast.ops.geometry import axes, by_group

Sizes = dict[str, tuple[int, int]]

_FUSED_BY_TRITON = (None, "relu", "relu6", "hardswish", "silu", "sigmoid")


class GpuTensorNetwork:
    """Holds a plan's weights on a device."""

    def __init__(self, plan: TensorPlan, device: torch.device) -> None:
        graph = self._graph = plan.graph
        self._kernels = kernel_module("conv")
        self._parameters = {
            name: [torch.from_numpy(array).contiguous().to(device) for array in arrays]
            for name, arrays in plan.parameters.items()
        }
        self._last_reader = {
            name: node.name for node in graph.nodes for name in nodes.inputs_of(node)
        }

    def sizes(self, rows: Mapping[str, int], columns: Mapping[str, int]) -> Sizes:
        """Return what `run` needs to know of one shape, from the graph's `sides`."""
        return {name: (rows[name], columns[name]) for name in rows}

    def run(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], sizes: Sizes) -> None:
        """Fill `outputs`. All are float32 [B,C,H,W], of any strides."""
        features = dict(zip(self._graph.inputs, inputs, strict=True))
        targets = dict(zip(self._graph.outputs, outputs, strict=True))
        for node in self._graph.nodes:
            if isinstance(node, nodes.Input):
                continue
            features[node.name] = self._result(node, features, sizes[node.name])
            if node.name in targets:
                targets[node.name].copy_(features[node.name])
            for name in set(nodes.inputs_of(node)):
                if self._last_reader[name] == node.name:
                    del features[name]

    def _result(
        self, node: nodes.Node, features: dict[str, Tensor], size: tuple[int, int]
    ) -> Tensor:
        x, *others = (features[name] for name in nodes.inputs_of(node))
        match node:
            case nodes.Conv():
                return self._convolve(node, x, others[0] if others else None, size)
            case nodes.Affine():
                if node.name in self._parameters:
                    scale, bias = self._parameters[node.name]
                    x = torch.addcmul(bias[:, None, None], x, scale[:, None, None])
                return _activate(x + others[0] if others else x, node)
            case nodes.MaxPool() | nodes.AveragePool():
                return _pool(x, node)
            case nodes.ScaleChannels():
                return x * others[0]
            case nodes.GatherChannels():
                parts = [features[name].narrow(1, *span) for name, *span in node.parts]
                return torch.cat(parts, 1)
            case nodes.PermuteChannels():
                return x[:, node.order]
            case nodes.Upsample():
                return F.interpolate(x, size)
        return x.mean((2, 3), keepdim=True)

    def _convolve(
        self, node: nodes.Conv, x: Tensor, residual: Tensor | None, size: tuple[int, int]
    ) -> Tensor:
        weight, bias = self._parameters[node.name]
        _, stride, dilation, padding = nodes.window_of(node)
        out = x.new_empty(len(x), *size, node.channels).permute(0, 3, 1, 2)
        adds_first = residual is not None and not node.residual_after_activation
        is_fused = node.activation in _FUSED_BY_TRITON
        self._kernels.conv2d(
            out,
            x,
            by_group(weight.permute(0, 3, 1, 2), node.groups),
            bias,
            *axes(stride, padding, dilation),
            node.activation if is_fused else None,
            shortcut=self._kernels.Shortcut(residual) if adds_first else None,
        )
        out = out if is_fused else _activate(out, node)
        return out if residual is None or adds_first else out.add_(residual)


def _activate(x: Tensor, node: nodes.Conv | nodes.Affine) -> Tensor:
    if node.activation == "leaky_relu":
        return F.leaky_relu(x, node.slope)
    return getattr(F, node.activation)(x) if node.activation else x


def _pool(x: Tensor, node: nodes.MaxPool | nodes.AveragePool) -> Tensor:
    kernel, stride, _, padding = nodes.window_of(node)
    if isinstance(node, nodes.MaxPool):
        return F.max_pool2d(x, kernel, stride, padding[:2], ceil_mode=node.ceil_mode)
    return F.avg_pool2d(x, kernel, stride, padding[:2], node.ceil_mode, node.count_padding)
