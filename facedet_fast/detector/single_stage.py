"""A single-stage model in plain PyTorch: the module that trains, and the decoding of its heads."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from facedet_fast.detector.head import BOX_STRIDES, EXTRA_OUTPUTS, LANDMARK_OUTPUTS, channels_of
from facedet_fast.detector.model import SingleStageModel
from facedet_fast.detector.refiner_network import RefinerNetwork
from facedet_fast.graph import Grid
from facedet_fast.graph.module import GraphModule

# Nearly every cell is background, so training starts there.
_INITIAL_LOGIT = -4.5


class SingleStageNetwork(GraphModule):
    """RGB [B,3,H,W] from 0 to 255 -> one [B,channels,rows,columns] for each of `heads`.

    `refiner` is the module of the model's refiner, or None. A call does not run it.

    Example:
        >>> from facedet_fast.detector.architecture import default_model
        >>> network = SingleStageNetwork(default_model()).with_outputs(LANDMARK_OUTPUTS).eval()
        >>> [tuple(head.shape) for head in network(torch.zeros(1, 3, 64, 64))]
        [(1, 15, 4, 4), (1, 15, 8, 8)]
    """

    def __init__(self, model: SingleStageModel) -> None:
        super().__init__(model.graph)
        self.model = model
        self.grids, self.heads = model.graph.grids, model.graph.outputs
        for name in self.heads:
            self._initialize_head(self.get_submodule(name))
        self.refiner = RefinerNetwork(model.refiner, model.outputs) if model.refiner else None

    def with_outputs(self, outputs: Sequence[str]) -> Self:
        """Return a copy on the CPU whose heads give `outputs`. Those that are new are untrained.

        The copy has no refiner.
        """
        copy = type(self)(self.model.with_outputs(outputs)).train(self.training)
        old, new = channels_of(self.model.outputs), channels_of(copy.model.outputs)
        state = copy.state_dict()  # shares the module's memory
        for key, value in self.state_dict().items():
            if key.partition(".")[0] in self.heads and value.ndim:
                for name in old.keys() & new.keys():
                    state[key][new[name]] = value[old[name]]
            elif key in state:
                state[key].copy_(value)
        return copy

    @torch.no_grad()
    def _initialize_head(self, head: nn.Module) -> None:
        conv = getattr(head, "conv", None)
        if conv is None or conv.bias is None:  # a file may end its heads in another way
            return
        nn.init.normal_(conv.weight, std=0.01)
        nn.init.zeros_(conv.bias)
        conv.bias[0] = _INITIAL_LOGIT
        for name, channels in channels_of(self.model.outputs).items():
            if name in EXTRA_OUTPUTS:
                conv.weight[channels] = 0
                conv.bias[channels] = torch.tensor(EXTRA_OUTPUTS[name].initial)


def decode_boxes(outputs: Tensor, rows: Tensor, columns: Tensor, grid: Grid) -> Tensor:
    """Return the xyxy boxes [...,4] of a head's `outputs` [...,channels] at those cells."""
    cells = torch.stack([columns, rows], dim=-1)
    centres = (cells + outputs[..., 1:3]) * grid.stride + grid.centre
    halves = outputs[..., 3:5].clamp(max=8).exp() * (BOX_STRIDES * grid.stride / 2)
    return torch.cat([centres - halves, centres + halves], dim=-1)


def decode_landmarks(outputs: Tensor, boxes: Tensor) -> Tensor:
    """Return the points [...,5,2] in the `outputs` of a head that gives `LANDMARK_OUTPUTS`.

    `boxes` [...,4] are those of the same cells, not clipped.
    """
    channels = channels_of(LANDMARK_OUTPUTS)["landmarks"]
    near, far = boxes[..., None, :2], boxes[..., None, 2:]
    return (near + far) / 2 + outputs[..., channels].unflatten(-1, (-1, 2)) * (far - near)
