"""`conv2d_unfold` as a layer."""

from typing import TypeVar

import torch.nn.functional as F
from torch import Tensor, fx, nn

from facedet_fast.ops.conv import conv2d_unfold

ModuleT = TypeVar("ModuleT", bound=nn.Module)

fx.wrap("conv2d_unfold")  # one node in a symbolic trace


class Conv2dUnfold(nn.Conv2d):
    """`nn.Conv2d` on `conv2d_unfold`, with the same arguments and state dict."""

    def forward(self, input: Tensor) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            input = F.pad(input, self._reversed_padding_repeated_twice, self.padding_mode)
            padding = (0, 0)
        return conv2d_unfold(
            input, self.weight, self.bias, self.stride, padding, self.dilation, self.groups
        )


def swap_convolutions(model: ModuleT) -> ModuleT:
    """Turn each `nn.Conv2d` of `model` into a `Conv2dUnfold`, in place, and return the model.

    Parameters, hooks and optimisers stay attached. Subclasses may compute something else, and are
    left as they are.
    """
    for module in model.modules():
        if type(module) is nn.Conv2d:
            module.__class__ = Conv2dUnfold
    return model
