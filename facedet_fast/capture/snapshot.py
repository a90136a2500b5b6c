"""Whether what a trace has read is still as it was."""

import copy
import weakref
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

_REGISTRIES = ("_modules", "_parameters", "_buffers")
_TORCHS_OWN = frozenset(vars(nn.Module()))
_HOOKS = ("_forward_hooks", "_forward_pre_hooks")

Container = dict[Any, Any] | list[Any] | set[Any]


class Snapshot:
    """The attributes, hooks and weights of some modules, and some other state, as they are now.

    Args:
        variables: each a scope and a name in it.
    """

    def __init__(
        self,
        modules: Iterable[nn.Module],
        tensors: Iterable[Tensor] = (),
        containers: Iterable[Container] = (),
        variables: Iterable[tuple[dict[str, Any], str]] = (),
    ) -> None:
        self._containers = list(containers)
        for module in modules:
            registries = (vars(module)[name] for name in (*_REGISTRIES, *_HOOKS))
            self._containers += vars(module), *registries, *_own_containers(module)
        self._copies = list(map(copy.copy, self._containers))
        self._held = frozenset(map(id, self._containers))

        values = [value for container in self._containers for value in _values(container)]
        held = {id(one): one for one in (*values, *tensors) if type(one) in (Tensor, nn.Parameter)}
        self._tensors = [tensor for tensor in held.values() if tensor.layout == torch.strided]
        self._versioned = [tensor for tensor in self._tensors if not tensor.is_inference()]
        self._unversioned = [tensor for tensor in self._tensors if tensor.is_inference()]
        self._variables = list(variables)
        self._state = self._read()

    def is_current(self) -> bool:
        """Whether nothing has changed. torch does not count a write through `.data` or NumPy."""
        try:
            return self._containers == self._copies and self._read() == self._state
        except (RuntimeError, ValueError):  # `==` met an array that has been replaced
            return False

    def holds(self, container: object) -> bool:
        """Whether a list, a dict or a set is part of the snapshot."""
        return id(container) in self._held

    def _read(self) -> list[Any]:
        return [
            *map(attrgetter("_version"), self._versioned),
            *[tensor.sum().nan_to_num().item() for tensor in self._unversioned],
            *map(Tensor.data_ptr, self._tensors),
            *[scope.get(name) for scope, name in self._variables],
        ]


class Tripwire:
    """A snapshot of a private module that is compared only after something has reached into it.

    Comparing takes a tenth as long as a MobileNet does. But reading or setting any attribute of a
    module first looks in its registries of layers and weights, so those are made to tell.

    Args:
        constants: tensors that came from the module.
        outside: what the module's code reads elsewhere, which is compared every time.
    """

    def __init__(self, root: nn.Module, constants: Iterable[Tensor], outside: Snapshot) -> None:
        modules = list(root.modules())
        for module in modules:
            for name in _REGISTRIES:
                if not isinstance(vars(module)[name], _Registry):
                    vars(module)[name] = _Registry(vars(module)[name])
                vars(module)[name].notify(self)
        self._snapshot, self._outside = Snapshot(modules, constants), outside
        # A plain attribute is read without the registries, and may then be changed in place.
        containers = [one for module in modules for one in _own_containers(module)]
        tensors = [
            one for module in modules for one in vars(module).values() if torch.is_tensor(one)
        ]
        self._attributes = Snapshot([], tensors, containers)
        self._hooks_made = RemovableHandle.next_id
        self.is_tripped = False

    def is_current(self) -> bool:
        """As a snapshot's, but it also misses a write to a weight fetched before the last check."""
        if self.is_tripped or self._hooks_made != RemovableHandle.next_id:
            hooks_made = RemovableHandle.next_id
            if not self._snapshot.is_current():
                return False
            self.is_tripped, self._hooks_made = False, hooks_made
        return self._attributes.is_current() and self._outside.is_current()


def _tripping(method: str) -> Callable[..., Any]:
    def tripping(registry: "_Registry", *args: Any) -> Any:
        if not torch.compiler.is_compiling():
            for reference in registry.tripwires:
                if (tripwire := reference()) is not None:
                    tripwire.is_tripped = True
        return getattr(super(_Registry, registry), method)(*args)

    return tripping


class _Registry(dict[str, Any]):
    """A module's dict of layers or of weights. It is copied and pickled as a plain one."""

    tripwires: tuple[weakref.ref[Tripwire], ...] = ()

    __contains__ = _tripping("__contains__")
    __delitem__ = _tripping("__delitem__")
    __getitem__ = _tripping("__getitem__")
    __setitem__ = _tripping("__setitem__")
    clear = _tripping("clear")
    items = _tripping("items")
    pop = _tripping("pop")
    values = _tripping("values")

    def notify(self, tripwire: Tripwire) -> None:
        alive = (reference for reference in self.tripwires if reference() is not None)
        self.tripwires = (*alive, weakref.ref(tripwire))

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (), None, None, iter(dict.items(self))


def _own_containers(module: nn.Module) -> list[Container]:
    own = (value for name, value in vars(module).items() if name not in _TORCHS_OWN)
    return [value for value in own if isinstance(value, dict | list | set)]


def _values(container: Container) -> Iterable[Any]:
    return dict.values(container) if isinstance(container, dict) else container
