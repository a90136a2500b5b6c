"""Watches the Python code of a trace, and stops it before it does what no graph can show.

A trace runs that code once. So it must change nothing but its local variables, and read nothing
that varies from call to call, apart from what a `Snapshot` can check.
"""

import dis
import enum
import numbers
import threading
import types
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from facedet_fast.capture.bytecode import effect_of, global_names_of
from facedet_fast.capture.hazards import has_global_hooks, has_hooks
from facedet_fast.capture.snapshot import Snapshot


class Untraceable(ValueError):
    """No graph shows all that a module does.

    Attributes:
        path: the name of the module that is in the way. The message says how.
        blocker: that module, if the cause is only its hooks or its training mode.
    """

    def __init__(self, cause: str, path: str, blocker: nn.Module | None = None) -> None:
        super().__init__(cause)
        self.path, self.blocker = path, blocker

    def is_current(self) -> bool:
        """Whether another trace would fail too, as far as can be told without one."""
        return self.blocker is None or self.blocker.training or has_hooks(self.blocker)


_TYPE_TESTS = (isinstance, hasattr, getattr)
_PURE_BUILTINS = {abs, all, any, callable, divmod, format, issubclass, iter, len, max, min, pow}
_PURE_BUILTINS |= {repr, round, sorted, sum, *_TYPE_TESTS}
_PURE_PACKAGES = ("math", "_operator", "torch")
_READING_METHODS = frozenset({"copy", "count", "get", "index", "items", "keys", "values"})
# What these return, or what they set, differs between the calls that one trace serves.
_TORCH_STATE = ("grad_enabled", "autocast", "inference_mode", "seed", "rng", "num_threads")

_CONSTANTS = (numbers.Number, str, bytes, tuple, frozenset, type(None), enum.Enum, torch.dtype)
_CODE = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, types.MethodType)

# The tracer's own code, and whatever that calls.
_TRACER_MODULES = ("facedet_fast.capture.", "torch.fx.proxy", "torch.overrides")
# Code that is known to have no effects in eval mode, whatever its instructions.
_TRUSTED_PREFIXES = (
    "torch.nn.modules.",
    "torch.nn.utils.parametriz",
    "torch.jit.",
    "facedet_fast.inference.",
)
_TRUSTED_MODULES = (
    "torch",
    "torch._jit_internal",
    "torch._tensor",
    "torch._VF",
    "torch.compiler",
    "torch.functional",
    "torch.nn.functional",
    "torch.nn.parameter",
    "torchvision.utils",
    "abc",
    "typing",
)
_MODULE_CALL = nn.Module._call_impl.__code__

_thread = threading.local()


def is_tracing() -> bool:
    """Whether this thread is running a module for `trace`."""
    return hasattr(_thread, "is_tracing")


class Watcher:
    """The profile function of the thread that traces `root`."""

    def __init__(self, root: nn.Module, name: str) -> None:
        self.refusal: Untraceable | None = None
        self.is_testing_type = False  # the traced code is inside `isinstance` or the like
        for path, module in root.named_modules(prefix=name):
            if isinstance(module, torch.jit.ScriptModule):  # whose state no snapshot can read
                raise Untraceable("it is TorchScript", path)
        self.before = Snapshot(root.modules())
        self._names = {id(module): path for path, module in root.named_modules(prefix=name)}
        self._calls = [name]
        self._tracer_frame: FrameType | None = None
        self._modules = {id(module): module for module in root.modules()}
        self._tensors: list[Tensor] = []
        self._variables: dict[tuple[int, str], tuple[dict[str, Any], str]] = {}
        _thread.is_tracing = True

    @property
    def path(self) -> str:
        """The name of the module that is running."""
        return self._calls[-1]

    def refuse(self, cause: str, blocker: nn.Module | None = None) -> NoReturn:
        """Stop the trace. The refusal is kept, in case something swallows the exception."""
        self.refusal = self.refusal or Untraceable(cause, self.path, blocker)
        raise self.refusal

    def check_mode(self, module: nn.Module) -> None:
        if module.training:
            self.refuse("it is in training mode", module)

    def outside(self) -> Snapshot:
        """Return the present state of what the code has read, apart from the root's own."""
        modules = (module for key, module in self._modules.items() if key not in self._names)
        return Snapshot(modules, self._tensors, variables=self._variables.values())

    def __call__(self, frame: FrameType, event: str, argument: Any) -> None:
        if self._tracer_frame is not None:
            if event == "return" and frame is self._tracer_frame:
                self._tracer_frame = None
        elif event == "call":
            self._enter(frame)
        elif event == "return":
            if frame.f_code is _MODULE_CALL and _has_returned(frame):
                self._calls.pop()
        else:
            self.is_testing_type = event == "c_call" and argument in _TYPE_TESTS
            if event == "c_call":
                self._check_builtin(frame, argument)

    def _enter(self, frame: FrameType) -> None:
        code = frame.f_code
        if _package(frame).startswith(_TRACER_MODULES):
            self._tracer_frame = frame
            return
        self.is_testing_type = False
        owner = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
        if isinstance(owner, nn.Module):
            self._watch(owner)
        if code is _MODULE_CALL:
            self._enter_module(owner)
        elif not _is_trusted(frame):
            self._check_code(frame)

    def _enter_module(self, module: Any) -> None:
        self._calls.append(self._names.get(id(module), type(module).__name__))
        if has_hooks(module) or has_global_hooks():
            self.refuse("it has a forward hook", module)
        self.check_mode(module)
        if isinstance(module, torch.jit.ScriptModule):
            self.refuse("it is TorchScript")

    def _watch(self, value: Any) -> None:
        if isinstance(value, nn.Module) and id(value) not in self._modules:
            self._modules |= {id(module): module for module in value.modules()}
        elif isinstance(value, Tensor):
            self._tensors.append(value)

    def _check_code(self, frame: FrameType) -> None:
        code = frame.f_code
        effect, global_names = effect_of(code), global_names_of(code)
        if effect:
            self.refuse(f"{code.co_qualname} {effect}")
        for name in global_names:
            if name in frame.f_globals:
                self._check_global(frame, name)
        for name in code.co_freevars:
            value, caller = frame.f_locals.get(name), frame.f_back
            is_callers = caller is not None and name in caller.f_code.co_cellvars
            if is_callers:  # as a comprehension's are
                continue
            if not isinstance(value, (*_CODE, nn.Module)):  # no snapshot can see it being set
                self.refuse(f"{code.co_qualname} uses the outer variable {name!r}")
            self._watch(value)

    def _check_global(self, frame: FrameType, name: str) -> None:
        value = frame.f_globals[name]
        if not isinstance(value, (*_CONSTANTS, *_CODE, Tensor, nn.Module)):
            self.refuse(f"{frame.f_code.co_qualname} uses the global variable {name!r}")
        self._variables[id(frame.f_globals), name] = frame.f_globals, name
        self._watch(value)

    def _check_builtin(self, frame: FrameType, function: Callable[..., Any]) -> None:
        name = getattr(function, "__name__", "")
        if any(part in name for part in _TORCH_STATE):
            self.refuse(f"it calls {name}")
        is_state = self.before.holds(getattr(function, "__self__", None))
        if not (_is_trusted(frame) or _is_pure(function, frame, is_state)):
            self.refuse(f"{frame.f_code.co_qualname} calls {name}")


def _package(frame: FrameType) -> str:
    return frame.f_globals.get("__name__") or ""


def _has_returned(frame: FrameType) -> bool:
    """A profile function is also told of a frame that an exception leaves."""
    return dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN")


def _is_trusted(frame: FrameType) -> bool:
    package = _package(frame)
    return package in _TRUSTED_MODULES or package.startswith(_TRUSTED_PREFIXES)


def _is_pure(function: Callable[..., Any], frame: FrameType, is_state: bool) -> bool:
    """Whether a compiled function changes at most a local container. `trace` checks torch's."""
    owner = getattr(function, "__self__", None)
    if isinstance(owner, list | dict | set):
        variables = frame.f_locals
        own = (*frame.f_code.co_varnames, *frame.f_code.co_cellvars)
        is_local = any(variables.get(name) is owner for name in own)
        return (is_local and not is_state) or function.__name__ in _READING_METHODS
    package = (getattr(function, "__module__", None) or "").partition(".")[0]
    return (
        function in _PURE_BUILTINS
        or package in _PURE_PACKAGES
        or owner is tuple  # makes a named tuple
        or (owner is not None and isinstance(owner, (*_CONSTANTS, Tensor)))
    )
