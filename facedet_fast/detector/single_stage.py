"""The single-stage network as a plain PyTorch module: what trains, and what plans must equal."""

from collections import OrderedDict
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from facedet_fast.detector.layers import (
    BOX_STRIDES,
    IMAGE,
    PIXEL_MEAN,
    PIXEL_SCALE,
    Grid,
    Layer,
    grids,
)

# Nearly every cell is background, so training starts there.
_INITIAL_LOGIT = -4.5


class SingleStageNetwork(nn.Module):
    """RGB [B,3,H,W] from 0 to 255 -> one [B,5,rows,columns] for each head."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        super().__init__()
        self.layers = list(layers)
        self.grids = grids(layers)
        self.heads = [layer.name for layer in layers if layer.kind == "head"]
        for layer in layers:
            self.add_module(layer.name, _module(layer, self.grids[layer.source].channels))

    def forward(self, pixels: Tensor) -> list[Tensor]:
        features = self.features(pixels)
        return [features[name] for name in self.heads]

    def features(self, pixels: Tensor) -> dict[str, Tensor]:
        """Return the output of every layer, by name."""
        found = {IMAGE: (pixels - PIXEL_MEAN) / PIXEL_SCALE}
        for layer in self.layers:
            result = self.get_submodule(layer.name)(found[layer.source])
            if layer.shortcut:
                shortcut = found[layer.shortcut]
                if self.grids[layer.shortcut].stride != self.grids[layer.name].stride:
                    shortcut = F.interpolate(shortcut, scale_factor=2)
                result = result + shortcut[..., : result.shape[2], : result.shape[3]]
            found[layer.name] = result.relu_() if layer.kind == "relu" else result
        return found


def decode_boxes(outputs: Tensor, rows: Tensor, columns: Tensor, grid: Grid) -> Tensor:
    """Return the xyxy boxes [...,4] of a head's `outputs` [...,5] at those cells."""
    cells = torch.stack([columns, rows], dim=-1)
    centres = (cells + outputs[..., 1:3]) * grid.stride + grid.centre
    halves = outputs[..., 3:].clamp(max=8).exp() * (BOX_STRIDES * grid.stride / 2)
    return torch.cat([centres - halves, centres + halves], dim=-1)


def _module(layer: Layer, inputs: int) -> nn.Module:
    window = layer.kernel, layer.stride, layer.padding
    if layer.kind == "pool":
        return nn.MaxPool2d(*window)
    conv = nn.Conv2d(inputs, layer.channels, *window, bias=layer.kind == "head")
    if conv.bias is None:
        return nn.Sequential(OrderedDict(conv=conv, norm=nn.BatchNorm2d(layer.channels)))
    nn.init.normal_(conv.weight, std=0.01)
    nn.init.zeros_(conv.bias)
    conv.bias.data[0] = _INITIAL_LOGIT
    return nn.Sequential(OrderedDict(conv=conv))
