"""A graph as a plain PyTorch module: what trains, and what the kernels' results must equal."""

from collections import OrderedDict
from collections.abc import Iterable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from facedet_fast.graph.folding import ACTIVATION_MAX
from facedet_fast.graph.image_graph import Graph
from facedet_fast.graph.nodes import IMAGE, Conv, ImageNode, MaxPool, padding_of


class GraphModule(nn.Module):
    """RGB [B,3,H,W] from 0 to 255 -> one [B,channels,rows,columns] for each of the graph's outputs.

    Each node is a submodule of its own name. A convolution's holds `conv`, and perhaps `norm`.
    """

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph
        for node in graph.nodes:
            self.add_module(node.name, _module_of(node, graph.grids[node.input].channels))

    def forward(self, pixels: Tensor) -> list[Tensor]:
        features = self.features(pixels)
        return [features[name] for name in self.graph.outputs]

    def features(self, pixels: Tensor) -> dict[str, Tensor]:
        """Return the output of every node, by name."""
        graph = self.graph
        features = {IMAGE: (pixels - graph.pixel_mean) / graph.pixel_scale}
        for node in graph.nodes:
            result = self.get_submodule(node.name)(features[node.input])
            if isinstance(node, Conv) and node.residual:
                residual, zoom = features[node.residual], graph.residual_zoom(node)
                if zoom > 1:
                    residual = F.interpolate(residual, scale_factor=zoom)
                result = result + residual[..., : result.shape[2], : result.shape[3]]
            features[node.name] = result.relu_() if _has_relu(node) else result
        return features

    @torch.no_grad()
    def export(self, batches: Iterable[Tensor]) -> dict[str, np.ndarray]:
        """Return the tensors of a weights file, with the kernels in float16. Call `eval` first.

        Args:
            batches: typical inputs [B,3,H,W]. Each channel's highest value on them sets its scale
                in int8.
        """
        tensors = {
            name: value.to("cpu", torch.float16 if value.ndim == 4 else None, copy=True).numpy()
            for name, value in self.state_dict().items()
        }
        device = next(self.parameters()).device
        for pixels in batches:
            features = self.features(pixels.to(device).float())
            for node in filter(_has_relu, self.graph.nodes):
                name = f"{node.name}.{ACTIVATION_MAX}"
                highest = features[node.name].amax(dim=(0, 2, 3)).cpu().numpy()
                tensors[name] = np.maximum(highest, tensors.get(name, highest))
        return tensors


def _has_relu(node: ImageNode) -> bool:
    return isinstance(node, Conv) and node.activation == "relu"


def _module_of(node: ImageNode, inputs: int) -> nn.Module:
    window = node.kernel, node.stride, padding_of(node)
    if isinstance(node, MaxPool):
        return nn.MaxPool2d(*window)
    conv = nn.Conv2d(inputs, node.channels, *window, bias=not node.batch_norm)
    if node.batch_norm:
        return nn.Sequential(OrderedDict(conv=conv, norm=nn.BatchNorm2d(node.channels)))
    return nn.Sequential(OrderedDict(conv=conv))
