"""Whether a module is safe to trace: calling it must run its class's `forward` and nothing else."""

import inspect
from collections.abc import Iterator
from typing import NamedTuple

from torch import nn
from torch.nn.modules import module as torch_module


class Hazard(NamedTuple):
    """Why the submodule at `path` may do something that its trace does not show."""

    path: str
    module: nn.Module
    reason: str

    def __str__(self) -> str:
        place = f"layer {self.path!r}" if self.path else "the model"
        return f"{place} ({type(self.module).__name__}) {self.reason}"


def find_hazards(root: nn.Module) -> Iterator[Hazard]:
    """Those of `root` and of each module in it. Pass a `frozen_copy`, as pruning is a hook."""
    if has_global_hooks():
        yield Hazard("", root, "runs under a global forward hook")
    for path, module in root.named_modules():
        if has_hooks(module):
            yield Hazard(path, module, "has a forward hook")
        kind = type(module)
        for name in vars(module):
            if inspect.isfunction(getattr(kind, name, None)):
                yield Hazard(path, module, f"has its {name} patched on the instance")
        if is_stock_layer(module):
            for name in "forward", "_conv_forward":
                if hasattr(kind, name) and not _is_torchs_own(getattr(kind, name)):
                    yield Hazard(path, module, f"has its {name} patched on the class")


def has_hooks(module: nn.Module) -> bool:
    """Whether calling this module runs a hook of its own."""
    return bool(module._forward_hooks or module._forward_pre_hooks)


def has_global_hooks() -> bool:
    """Whether calling any module runs a hook."""
    return bool(torch_module._global_forward_hooks or torch_module._global_forward_pre_hooks)


def is_stock_layer(module: nn.Module) -> bool:
    """Whether the class is one of `torch.nn`'s. `torch.ao.nn` has others of the same names."""
    return type(module).__module__.startswith("torch.nn.modules.")


def _is_torchs_own(method: object) -> bool:
    # `functools.wraps` copies `__module__`, but not the globals.
    return getattr(method, "__globals__", {}).get("__name__", "").startswith("torch.")
