"""Says what was fused and what was left in torch, at the top of an optimised model's `repr`."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from torch import nn

from facedet_fast.capture.purity import Untraceable
from facedet_fast.inference.forward import OptimizedForward
from facedet_fast.inference.program import Program

_MOST_PATHS = 3


def describe(model: nn.Module) -> str:
    """Return the lines for a model's `extra_repr`, tracing whatever has not been traced."""
    runs, fused = 0, Counter[str]()
    left: dict[str, list[str]] = defaultdict(list)  # the paths of modules, by what they leave
    for forward, program in _programs(model):
        if isinstance(program, Untraceable):
            left[f"the Python code, as {program}"].append(program.path)
            continue
        runs += len(program.runs)
        fused.update(program.fused)
        for call in program.in_torch:
            left[f"{call.function}, as {call.reason}"].append(call.path)
        for reason in set(forward.misfits.values()):
            left[f"the Python code on some inputs, as {reason}"].append(forward.path)

    counts = ", ".join(f"{count} {name}" for name, count in fused.most_common())
    lines = [f"fused into {runs} native run{'s' * (runs != 1)}: {counts or 'nothing'}"]
    lines += [f"left in torch in {_some(paths)}: {what}" for what, paths in left.items()]
    own = type(model).extra_repr(model)
    return "\n".join([own, *lines] if own else lines)


def _programs(module: nn.Module) -> Iterator[tuple[OptimizedForward, Program | Untraceable]]:
    """The outermost modules that have a program, and those above them that have none."""
    forward = vars(module).get("forward")
    if isinstance(forward, OptimizedForward):
        program = forward.likely_program()
        yield forward, program
        if isinstance(program, Program):
            return
    for child in module.children():
        yield from _programs(child)


def _some(paths: list[str]) -> str:
    distinct = [path or "the model" for path in dict.fromkeys(paths)]
    more = len(distinct) - _MOST_PATHS
    return ", ".join(distinct[:_MOST_PATHS]) + (f" and {more} more" if more > 0 else "")
