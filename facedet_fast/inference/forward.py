"""What an optimised module has in place of its `forward`."""

import inspect
from collections.abc import Callable
from functools import partial
from types import CodeType
from typing import Any

import torch
from torch import Tensor, nn, overrides
from torch.utils import _pytree as pytree

from facedet_fast.capture.hazards import has_global_hooks
from facedet_fast.capture.purity import Untraceable, is_tracing
from facedet_fast.capture.recording import PLAIN_VALUES, trace
from facedet_fast.inference.program import Program
from facedet_fast.ops.backends import Backend, choose_backend
from facedet_fast.ops.modules import Conv2dUnfold
from facedet_fast.ops.observers import is_observed

_MOST_SIGNATURES = 16
_MOST_MISFITS = 256
_MOST_WASTED_TRACES = 8  # a trace takes as long as ten calls or more


class OptimizedForward:
    """Runs a program traced from a module, or else the module's own `forward`.

    There is a program for each form of call: the ranks of its tensors, and its other arguments.
    It is traced again if the module changes. Only the module is pickled.

    Args:
        path: the module's name in the model, which is empty for the model itself.
    """

    def __init__(self, module: nn.Module, path: str, backend: Backend) -> None:
        patched = vars(module).get("forward")
        self._patched: Any = patched._patched if isinstance(patched, OptimizedForward) else patched
        self._module, self.path, self._backend = module, path, backend
        self.programs: dict[tuple[Any, ...], Program | Untraceable] = {}
        self.misfits: dict[tuple[Any, ...], str] = {}  # calls whose program raised, and its message
        self._wasted_traces = 0  # programs in a row that were out of date after one call

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"programs": {}, "misfits": {}, "_wasted_traces": 0}

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        """The module's own `forward`, by the name under which `inspect.signature` finds it."""
        return self._patched or type(self._module).forward.__get__(self._module)

    @property
    def __code__(self) -> CodeType:
        """What `torch.export` expects every `forward` to have."""
        return self.__wrapped__.__code__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return self.__wrapped__(*args, **kwargs)
        if is_tracing():
            return self._traceable()(*args, **kwargs)
        values = (*args, *kwargs.values())
        inputs = [value for value in values if isinstance(value, Tensor)]
        if not self.path:
            self._check_call(inputs if len(inputs) == len(values) else pytree.tree_leaves(values))
        program = self._program(args, kwargs) if _is_ordinary(inputs) else None
        if not isinstance(program, Program) or not program.runs:
            return self.__wrapped__(*args, **kwargs)
        key = (program, *(tensor.shape for tensor in inputs))
        misfit = self.misfits.get(key)
        if misfit is None:
            try:
                return program(inputs)
            except Exception as error:
                misfit = str(error).partition("\n")[0]
        result = self.__wrapped__(*args, **kwargs)  # which raises if the input is at fault
        if len(self.misfits) >= _MOST_MISFITS:
            self.misfits.clear()
        self.misfits[key] = misfit
        return result

    def likely_program(self) -> Program | Untraceable:
        """Return the program of the latest form of call, or before any, that for one image."""
        for program in reversed(list(self.programs.values())):
            if program.is_current():
                return program
        parameters = inspect.signature(self.__wrapped__).parameters.values()
        named = (one for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD)
        count = sum(one.default is one.empty for one in named)
        device = next((weight.device for weight in self._module.parameters()), "cpu")
        images = torch.empty(0, 0, 0, 0, dtype=torch.float32, device=device)
        return self._program((images,) * max(count, 1), {})

    def _traceable(self) -> Callable[..., Any]:
        if self._patched is None and type(self._module) is Conv2dUnfold:
            return partial(nn.Conv2d.forward, self._module)
        return self.__wrapped__

    def _program(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Program | Untraceable:
        signature = (*map(_form_of, (*args, *kwargs.values())), *kwargs)
        program = self.programs.get(signature)
        if program is not None and program.is_current():
            self._wasted_traces = 0
            return program
        if program is None and len(self.programs) >= _MOST_SIGNATURES:
            return Untraceable("it is called in too many ways", self.path)
        self._wasted_traces += isinstance(program, Program)
        if self._wasted_traces > _MOST_WASTED_TRACES:
            program = self.programs[signature] = Untraceable("it changes at every call", self.path)
            return program
        try:
            program = Program(trace(self._module, args, kwargs, self.path), self._backend)
        except Untraceable as error:  # made again without its frames, which hold the inputs
            program = Untraceable(str(error), error.path, error.blocker)
        self.misfits.clear()
        self.programs[signature] = program
        return program

    def _check_call(self, arguments: list[Any]) -> None:
        if self._module.training:
            raise RuntimeError("an optimised model cannot run in training mode: call eval()")
        for argument in arguments:
            if not isinstance(argument, Tensor):
                continue
            if self._backend is not None:
                choose_backend("optimize_for_inference", argument, self._backend)
            if argument.requires_grad and torch.is_grad_enabled():
                raise RuntimeError(
                    "an optimised model has no gradients, but an input "
                    "requires one: detach it, call under torch.no_grad(), or use the original model"
                )


def _is_ordinary(inputs: list[Tensor]) -> bool:
    """Whether these are plain tensors, and nothing needs to see the module's own calls."""
    for tensor in inputs:
        if (
            type(tensor) not in (Tensor, nn.Parameter)
            or tensor.is_nested
            or (tensor.is_floating_point() and tensor.dtype != torch.float32)
            or (tensor.requires_grad and torch.is_grad_enabled())
            or torch.is_autocast_enabled("cuda" if tensor.is_cuda else "cpu")
        ):
            return False
    is_recorded = is_observed(torch, profiler=False)  # a profile should show what really runs
    return not (is_recorded or has_global_hooks() or _has_function_mode(inputs))


def _has_function_mode(inputs: list[Tensor]) -> bool:
    """Whether a mode may change what torch's functions do. A default device does not."""
    if not overrides.has_torch_function(inputs):
        return False
    modes = overrides._get_current_function_mode_stack()
    return any(type(mode).__module__ != "torch.utils._device" for mode in modes)


def _form_of(value: Any) -> tuple[Any, ...]:
    if isinstance(value, Tensor):
        return value.ndim, value.dtype, value.device
    return type(value), value if type(value) in PLAIN_VALUES else None
