"""A copy of a module whose weights are plain parameters."""

import copy

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from facedet_fast.ops.checks import check_tensor
from facedet_fast.ops.observers import has_own_dispatch


def frozen_copy[ModuleT: nn.Module](module: ModuleT) -> ModuleT:
    """A copy in eval mode and without gradients. The module itself is left alone.

    Pruning, weight and spectral normalisation and other parametrisations compute a weight in each
    call. The copy holds their results instead.

    Raises:
        TypeError, ValueError: naming a weight that is not a dense tensor of values.
    """
    for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
        if nn.parameter.is_lazy(tensor) or tensor.is_meta or has_own_dispatch(torch, tensor):
            raise ValueError(
                f"the weight {name!r} is lazy, on the meta device or a tensor subclass"
            )
        check_tensor(f"the weight {name!r}", tensor)
    # deepcopy refuses a tensor that autograd computed, unless its memo already has the copy.
    computed = {
        id(value): value.detach().clone()
        for part in module.modules()
        for value in vars(part).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    with torch.no_grad():  # TorchScript's weights are copied by `clone`
        frozen = copy.deepcopy(module, computed).eval()
        for part in list(frozen.modules()):
            _apply_weight_hooks(part)
            _apply_parametrizations(part)
    return frozen.requires_grad_(False)


def _apply_weight_hooks(module: nn.Module) -> None:
    # A later hook may compute what an earlier one reads, as when `weight_v` is pruned.
    for key, hook in reversed(list(module._forward_pre_hooks.items())):
        if isinstance(hook, (BasePruningMethod, SpectralNorm, WeightNorm)):
            hook.remove(module)
            del module._forward_pre_hooks[key]


def _apply_parametrizations(module: nn.Module) -> None:
    """`remove_parametrizations` would edit the class, which the copy shares with the original."""
    if not parametrize.is_parametrized(module):
        return
    names = [name for name, _ in module.get_submodule("parametrizations").named_children()]
    weights = {name: getattr(module, name).clone() for name in names}
    module.__class__ = parametrize.type_before_parametrizations(module)
    del module.parametrizations
    module._load_state_dict_pre_hooks.clear()  # weight_norm's cannot be pickled
    for name, weight in weights.items():
        module.register_parameter(name, nn.Parameter(weight))
