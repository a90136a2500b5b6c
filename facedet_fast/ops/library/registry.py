"""Makes a function of `compute` an op of torch, and chooses how torch is to see each call."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from facedet_fast.ops.checks import check_tensor
from facedet_fast.ops.library.portable import portable_formula
from facedet_fast.ops.library.vmap_rules import vmap_rule
from facedet_fast.ops.observers import is_plain, is_transformed, needs_gradient
from facedet_fast.ops.storage import is_readable

Tensors = tuple[Tensor | None, ...]

OPS: dict[str, "Op"] = {}
_LIBRARY = torch.library.Library("facedet_fast", "DEF")


class Op:
    """`compute`, registered as `torch.ops.facedet_fast.<its name>`.

    Args:
        compute: takes the op's tensors, then its options.
        schema: the arguments and results, without the name.
        fake: gives empty results of the right shapes.
        batched: how many leading tensors share their first dimension with the results, each
            row of which is computed alone. `vmap` folds its own dimension into that one.
        save: keeps what `backward` needs, as `setup_context` of an autograd function.
        backward: gives the gradient of each of the op's tensors.
    """

    def __init__(
        self,
        compute: Callable[..., Any],
        schema: str,
        fake: Callable[..., Any],
        *,
        batched: int = 0,
        save: Callable[..., None] | None = None,
        backward: Callable[..., Tensors] | None = None,
    ) -> None:
        name = self.name = compute.__name__
        self._compute, self._differentiable = compute, backward is not None
        _LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
        _LIBRARY.impl(name, partial(_run_checked, compute), "CompositeExplicitAutograd")
        self.overload = getattr(torch.ops.facedet_fast, name).default
        torch.library.register_fake(self.overload, fake, lib=_LIBRARY)
        rule = partial(vmap_rule, self.overload, batched)
        torch.library.register_vmap(self.overload, rule, lib=_LIBRARY)
        if save and backward:
            self._register_gradient(name, save, partial(_for_every_input, backward))
        OPS[name] = self

    def __call__(self, tensors: Tensors, *options: Any) -> Any:
        """Run the op by the cheapest route that torch allows."""
        if not is_plain(tensors):
            return self.dispatched(tensors, options)
        if not (self._differentiable and needs_gradient(tensors)):
            return self._compute(*tensors, *options)
        return self.with_gradient(lambda *given: self._compute(*given, *options), tensors, options)

    def with_gradient(
        self, run: Callable[..., Tensor], tensors: Tensors, options: tuple[Any, ...]
    ) -> Tensor:
        """`run(*tensors)` on plain tensors, recorded by autograd as this op with these options."""
        return self._eager(*tensors, options, run)

    def dispatched(self, tensors: Tensors, options: tuple[Any, ...]) -> Any:
        """Through torch's dispatcher, which unwraps tensors and fills in those without memory."""
        formula = portable_formula(self.name)
        if formula is not None:
            return formula(*tensors, *options)
        if self._differentiable and not torch.compiler.is_compiling() and is_transformed(torch):
            return self._transformable(*tensors, *options)
        return self.overload(*tensors, *options)

    def _register_gradient(
        self, name: str, save: Callable[..., None], backward: Callable[..., Tensors]
    ) -> None:
        torch.library.register_autograd(self.overload, backward, setup_context=save, lib=_LIBRARY)

        def forward(ctx: Any, *arguments: Any) -> Tensor:
            *tensors, options, run = arguments
            output = run(*tensors)
            save(ctx, (*tensors, *options), output)
            return output

        # The same gradient as autograd functions. The dispatcher would double the time of a small
        # layer, and it refuses torch.func.grad and gives torch.func.jvp zeros.
        self._eager = _autograd_function(name, forward=forward, backward=backward)
        self._transformable = _autograd_function(
            name,
            forward=lambda *inputs: self.overload(*inputs),
            setup_context=save,
            backward=backward,
        )


def _run_checked(compute: Callable[..., Any], *arguments: Any) -> Any:
    """Compiled and exported programs call the ops without their public functions' checks."""
    for position, argument in enumerate(arguments):
        if isinstance(argument, Tensor) and not is_readable(argument):
            name = f"argument {position} of facedet_fast::{compute.__name__}"
            check_tensor(name, argument)
            raise ValueError(f"{name} has no memory that holds its values")
    # Plans are cached by their options, which the dispatcher gives as lists.
    return compute(*[tuple(given) if type(given) is list else given for given in arguments])


def _for_every_input(backward: Callable[..., Tensors], ctx: Any, grad: Tensor) -> Tensors:
    """Autograd wants a None for each option too."""
    grads = backward(ctx, grad)
    return grads + (None,) * (len(ctx.needs_input_grad) - len(grads))


def _autograd_function(name: str, **methods: Callable[..., Any]) -> Callable[..., Tensor]:
    members = {key: staticmethod(method) for key, method in methods.items()}
    function: Any = type(name, (torch.autograd.Function,), {"generate_vmap_rule": True, **members})
    return function.apply
