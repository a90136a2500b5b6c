"""Makes the optimised copy of a model."""

from functools import partial

import torch
from torch import nn

from facedet_fast.capture.copying import frozen_copy
from facedet_fast.inference.forward import OptimizedForward
from facedet_fast.inference.report import describe
from facedet_fast.ops.backends import Backend
from facedet_fast.ops.checks import check_choice


def optimize_for_inference[ModuleT: nn.Module](
    model: ModuleT, *, backend: Backend = None
) -> ModuleT:
    """Return a copy of a model that gives the same outputs faster, for any input size and batch.

    BatchNorm is folded, activations and residuals are fused, and each run of known layers is one
    native call. All else stays in torch, as `repr` of the copy tells. The copy has the model's
    class, attributes and state dict. It can be pickled, moved to a GPU and shared by threads.

    Args:
        model: any module in eval mode. It is left as it is. Only float32 layers are fused.
        backend: "cpu" or "triton". By default it follows the device of the weights.

    Returns:
        The copy. It raises a RuntimeError in training mode, or if an input needs a gradient.

    Raises:
        TypeError: `model` is no module, or is TorchScript.
        ValueError: one of its layers is in training mode, or has weights without values.

    Example:
        >>> model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU()).eval()
        >>> fast = optimize_for_inference(model)
        >>> fast(torch.rand(2, 3, 32, 48)).shape
        torch.Size([2, 8, 30, 46])
        >>> fast.extra_repr()
        'fused into 1 native run: 1 conv2d, 1 batch_norm, 1 relu'
    """
    if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise TypeError(f"model must be an nn.Module in Python, got {type(model).__name__}")
    check_choice("backend", backend, (None, "cpu", "triton"))
    for path, module in model.named_modules():
        if module.training:
            which = f"the model's layer {path!r}" if path else "the model"
            raise ValueError(f"{which} is in training mode: call model.eval() first")

    with torch.inference_mode(False):  # whose tensors would not count their changes
        optimized = frozen_copy(model)
    for path, module in optimized.named_modules():
        if module is optimized or _may_convolve(module):
            vars(module)["forward"] = OptimizedForward(module, path, backend)
    vars(optimized)["extra_repr"] = partial(describe, optimized)
    return optimized


def _may_convolve(module: nn.Module) -> bool:
    """Whether a module can be called, and holds the weights of a 2-d convolution."""
    if isinstance(module, torch.jit.ScriptModule | nn.utils.parametrize.ParametrizationList):
        return False
    if "forward" not in vars(module) and type(module).forward is nn.Module.forward:
        return False
    return any(weight.ndim == 4 for weight in module.parameters())
