"""Registers the ops as `torch.ops.facedet_fast`, for autograd, torch.compile and torch.export.

Import this before `torch.export.load` of a program that holds them. Saved programs hold the ops'
names and arguments, so a schema may only gain arguments that have defaults.
"""

from importlib import import_module
from pkgutil import iter_modules

from facedet_fast.ops.library.registry import OPS

__all__ = ["OPS"]

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
