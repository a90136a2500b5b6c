"""The refiner in plain PyTorch: the module that trains, and the decoding of its outputs."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from facedet_fast.detector.head import EXTRA_OUTPUTS, channels_of
from facedet_fast.detector.model import Refiner
from facedet_fast.graph.module import GraphModule

# Positions are in this share of a region's sides, from its centre, and so is the logarithm of a
# box's sides. In whole sides, each step of the optimiser would move a point by a tenth of a face.
UNIT = 1 / 16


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
    bias[3:5] = -math.log(zoom) / UNIT
    for name, channels in channels_of(outputs).items():
        if name in EXTRA_OUTPUTS:
            bias[channels] = torch.tensor(EXTRA_OUTPUTS[name].initial) / (zoom * UNIT)


def frames_of(regions: Tensor) -> tuple[Tensor, Tensor]:
    """Return the origins [K,2] and the units [K,2] of positions in xyxy `regions`."""
    near, far = regions[:, :2].float(), regions[:, 2:].float()
    return (near + far) / 2, UNIT * (far - near)


def refined_boxes(outputs: Tensor, regions: Tensor) -> Tensor:
    """Return the xyxy boxes [K,4] in the refiner's `outputs` [K,channels] for those regions."""
    origins, units = frames_of(regions)
    offsets, halves = outputs[:, 1:3], (UNIT * outputs[:, 3:5]).exp() / (2 * UNIT)
    near, far = origins + (offsets - halves) * units, origins + (offsets + halves) * units
    return torch.cat([near, far], dim=1)
