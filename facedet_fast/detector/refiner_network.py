"""The refiner in plain PyTorch: the module that trains, and the decoding of its outputs."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from facedet_fast.detector.head import EXTRA_OUTPUTS, channels_of
from facedet_fast.detector.model import Refiner
from facedet_fast.graph.module import GraphModule


class RefinerNetwork(GraphModule):
    """RGB crops [K,3,side,side] from 0 to 255 -> a list of one [K,channels,1,1].

    Untrained, it gives back each candidate's own box.
    """

    def __init__(self, refiner: Refiner, outputs: Sequence[str]) -> None:
        super().__init__(refiner.graph)
        head: Any = self.get_submodule(refiner.graph.outputs[0])
        if hasattr(head, "conv") and head.conv.bias is not None:  # a file may end in another way
            _start_at_candidate(head.conv.weight, head.conv.bias, refiner.zoom, outputs)


@torch.no_grad()
def _start_at_candidate(weight: Tensor, bias: Tensor, zoom: float, outputs: Sequence[str]) -> None:
    weight.zero_()
    bias.zero_()
    bias[3:5] = -math.log(zoom)
    for name, channels in channels_of(outputs).items():
        if name in EXTRA_OUTPUTS:
            bias[channels] = torch.tensor(EXTRA_OUTPUTS[name].initial) / zoom


def frames_of(regions: Tensor) -> tuple[Tensor, Tensor]:
    """Return the centres [K,2] and the sides [K,2] of xyxy `regions`."""
    near, far = regions[:, :2].float(), regions[:, 2:].float()
    return (near + far) / 2, far - near


def refined_boxes(outputs: Tensor, regions: Tensor) -> Tensor:
    """Return the xyxy boxes [K,4] in the refiner's `outputs` [K,channels] for those regions."""
    centres, sides = frames_of(regions)
    offsets, halves = outputs[:, 1:3], outputs[:, 3:5].exp() / 2
    near, far = centres + (offsets - halves) * sides, centres + (offsets + halves) * sides
    return torch.cat([near, far], dim=1)
