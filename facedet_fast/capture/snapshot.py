"""Whether what a trace has read is still as it was."""

import copy
from collections.abc import Iterable
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn

_HOOKS = ("_forward_hooks", "_forward_pre_hooks")
# Bookkeeping that no forward pass reads.
_UNREAD = frozenset(vars(nn.Module())) - {*_HOOKS, "_modules", "_parameters", "_buffers"}

_version = attrgetter("_version")


class Snapshot:
    """The attributes, hooks and weights of some modules, and some variables, as they are now.

    It is checked on every call of a network, so each check is one loop inside the interpreter.
    """

    def __init__(
        self,
        modules: Iterable[nn.Module],
        tensors: Iterable[Tensor] = (),
        variables: Iterable[tuple[dict[str, Any], str]] = (),
    ) -> None:
        attributes = [vars(module) for module in modules]
        values = [value for own in attributes for key, value in own.items() if key not in _UNREAD]
        containers = [value for value in values if isinstance(value, dict | list | set)]
        self._empty = [container for container in containers if not container]
        self._containers = attributes + [container for container in containers if container]
        self._held = frozenset(map(id, containers))
        self._copies = list(map(copy.copy, self._containers))

        values += [item for one in containers for item in _items(one)]
        held = {id(one): one for one in (*values, *tensors) if type(one) in (Tensor, nn.Parameter)}
        self._tensors = [tensor for tensor in held.values() if tensor.layout == torch.strided]
        self._versioned = [tensor for tensor in self._tensors if not tensor.is_inference()]
        self._variables = list(variables)
        self._state = self._read()

    def is_current(self) -> bool:
        """Whether nothing has changed. torch does not count a write through `.data` or NumPy."""
        try:
            return (
                not any(self._empty)
                and self._containers == self._copies
                and self._read() == self._state
            )
        except (RuntimeError, ValueError):  # `==` met an array that has been replaced
            return False

    def holds(self, container: object) -> bool:
        """Whether a list, a dict or a set is an attribute of one of the modules."""
        return id(container) in self._held

    def _read(self) -> list[list[Any]]:
        return [
            list(map(_version, self._versioned)),
            list(map(Tensor.data_ptr, self._tensors)),
            [scope.get(name) for scope, name in self._variables],
        ]


def _items(container: dict[Any, Any] | list[Any] | set[Any]) -> Iterable[Any]:
    return container.values() if isinstance(container, dict) else container
