"""`conv2d_unfold` as a layer."""

from typing import Any, cast

import torch.nn.functional as F
from torch import Tensor, fx, nn

from facedet_fast.ops.backends.cpu import ALGORITHMS
from facedet_fast.ops.checks import check_choice
from facedet_fast.ops.conv import Algorithm, conv2d_unfold

fx.wrap("conv2d_unfold")  # one node in a symbolic trace


class Conv2dUnfold(nn.Conv2d):
    """`nn.Conv2d` on `conv2d_unfold`, with the same arguments, errors and state dict.

    It maps [B,C,H,W] to [B,O,OH,OW], or [C,H,W] to [O,OH,OW].

    Args:
        algorithm: as in `conv2d_unfold`. It is an attribute too.

    Example:
        >>> Conv2dUnfold(3, 16, 3, padding=1)(torch.rand(2, 3, 8, 8)).shape
        torch.Size([2, 16, 8, 8])
    """

    algorithm: Algorithm = "auto"

    def __init__(self, *args: Any, algorithm: Algorithm = "auto", **kwargs: Any) -> None:
        check_choice("algorithm", algorithm, ALGORITHMS)
        super().__init__(*args, **kwargs)
        self.algorithm = algorithm

    def forward(self, input: Tensor) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            input = F.pad(input, self._reversed_padding_repeated_twice, self.padding_mode)
            padding = (0, 0)
        geometry = self.stride, padding, self.dilation, self.groups
        return conv2d_unfold(input, self.weight, self.bias, *geometry, algorithm=self.algorithm)


def swap_convolutions[ModuleT: nn.Module](
    model: ModuleT, *, algorithm: Algorithm = "auto"
) -> ModuleT:
    """Turn each `nn.Conv2d` of a model into a `Conv2dUnfold`, in place.

    Parameters, hooks and optimisers stay attached. Subclasses may compute something else, and are
    left as they are.

    Args:
        model: any module. It may be an `nn.Conv2d` itself.
        algorithm: as in `conv2d_unfold`, for the layers that are swapped.

    Returns:
        The same model.

    Raises:
        ValueError: for an unknown algorithm.

    Example:
        >>> swap_convolutions(nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU()))[0]
        Conv2dUnfold(3, 8, kernel_size=(3, 3), stride=(1, 1))
    """
    check_choice("algorithm", algorithm, ALGORITHMS)
    for module in model.modules():
        if type(module) is nn.Conv2d:
            module.__class__ = Conv2dUnfold
            cast(Conv2dUnfold, module).algorithm = algorithm
    return model
