"""Runs a forward pass on stand-ins for its tensors, and records the torch functions that it calls.

`torch.fx.symbolic_trace` patches `nn.Module` for every thread, skips hooks and patched forwards,
and records `+=` as `+`. This uses only its proxies and its graph.
"""

import dis
import gc
import operator
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, fx, nn
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from facedet_fast.capture import operations
from facedet_fast.capture.bytecode import passing_condition
from facedet_fast.capture.purity import Watcher
from facedet_fast.capture.snapshot import Tripwire

PLAIN_VALUES = (type(None), bool, int, float, str)

_RANDOM = ("rand", "normal", "bernoulli", "multinomial", "poisson", "dropout", "rrelu", "empty")
_ONE_AT_A_TIME = threading.Lock()


class Trace(NamedTuple):
    """A graph from the tensor arguments, in order, to the leaves of the result.

    It changes none of its inputs. A `get_attr` node has its tensor in `meta["value"]`, and each
    call has the name of the module that made it in `meta["path"]`. After an in-place call, later
    nodes read that call and not its argument. The graph raises where it does not fit its input.
    """

    graph: fx.Graph
    structure: pytree.TreeSpec
    tripwire: Tripwire  # the graph is right only while this is current


def trace(
    module: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], name: str = ""
) -> Trace:
    """Record `module.forward(*args, **kwargs)`, for tensors of any size with those ranks.

    Args:
        module: a private copy, which is given a `Tripwire`.
        args, kwargs: tensors, of which only the rank and device are used, and `PLAIN_VALUES`.
        name: the module's own, for messages.

    Raises:
        Untraceable: naming the hook, side effect or branch on data that is in the way.
    """
    outcome: Future[Trace] = Future()

    def work() -> None:
        try:
            outcome.set_result(_trace(module, args, kwargs, name))
        except BaseException as error:
            outcome.set_exception(error)

    # A new thread has no profiler, autocast or mode. The collector would run others' code on it.
    # An executor would refuse to start one after the main thread has ended.
    with _ONE_AT_A_TIME:
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            threading.Thread(target=work).start()
            return outcome.result()
        finally:
            if was_collecting:
                gc.enable()


def expect(value: Any, attribute: str, expected: Any) -> None:
    """Raise unless something that the trace took for granted holds."""
    measure = {"length": len, "truth": bool}.get(attribute) or operator.attrgetter(attribute)
    actual = measure(value)
    if actual != expected:
        raise ValueError(f"the trace is for a value whose {attribute} is {expected}, not {actual}")


def _trace(module: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], name: str) -> Trace:
    watcher = Watcher(module, name)
    tracer = _Tracer(watcher)
    args = [tracer.argument(value) for value in args]
    kwargs = {key: tracer.argument(value) for key, value in kwargs.items()}
    watcher.check_mode(module)
    try:
        with torch.no_grad(), _ConstantsOnly(watcher):
            result = _watched(partial(module.forward, *args, **kwargs), watcher)
    except Exception as error:
        message = str(error).partition("\n")[0]
        watcher.refuse(f"it does not run on stand-ins for tensors ({message})")
    if watcher.refusal:
        raise watcher.refusal
    if not watcher.before.is_current():
        watcher.refuse("it changes its own state")
    leaves, structure = pytree.tree_flatten(result)
    for leaf in leaves:
        is_constant = isinstance(leaf, _Value) and any(map(_is_constant, leaf.node.meta["memory"]))
        if is_constant or not isinstance(leaf, _Value | int | float | None):
            watcher.refuse("it returns something that is not computed from its input")
    tracer.graph.output(tracer.create_arg(leaves))
    constants = [node.meta["value"] for node in tracer.graph.nodes if _is_constant(node)]
    return Trace(tracer.graph, structure, Tripwire(module, constants, watcher.outside()))


def _watched(forward: Callable[[], Any], watcher: Watcher) -> Any:
    sys.setprofile(watcher)
    try:
        return forward()
    finally:
        _stop_watching()


def _stop_watching() -> None:
    sys.setprofile(None)  # in a frame of its own, which the watcher knows as the tracer's


def _is_constant(node: fx.Node) -> bool:
    return node.op == "get_attr"


class _ConstantsOnly(TorchFunctionMode):
    """A call on weights alone is made once, now. So it must give the same result every time."""

    def __init__(self, watcher: Watcher) -> None:
        super().__init__()
        self._watcher = watcher

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if not any(isinstance(leaf, fx.Proxy) for leaf in pytree.tree_leaves((args, kwargs))):
            if operations.changes_argument(name, kwargs):
                self._watcher.refuse(f"it changes a tensor of its own with {name}")
            if any(part in name for part in _RANDOM) and name != "normalize":
                self._watcher.refuse(f"it calls {name}")
        return func(*args, **kwargs)


class _Tracer(fx.proxy.GraphAppendingTracer):
    def __init__(self, watcher: Watcher) -> None:
        super().__init__(fx.Graph())
        self.watcher = watcher
        self.device = torch.device("cpu")

    def argument(self, value: Any) -> Any:
        if type(value) in PLAIN_VALUES:
            return value
        if not isinstance(value, Tensor):
            self.watcher.refuse(f"it has an argument of type {type(value).__name__}")
        self.device = value.device
        node = self.graph.placeholder(f"input_{len(self.graph.nodes)}")
        node.meta.update(memory={node}, rank=value.ndim)
        return _Value(node, self)

    def create_arg(self, a: Any) -> Any:
        if not isinstance(a, Tensor):
            return super().create_arg(a)
        node = self.graph.create_node("get_attr", f"constant_{len(self.graph.nodes)}")
        node.meta.update(memory={node}, rank=a.ndim, value=a)
        return node

    def create_proxy(
        self, kind: str, target: Any, args: Any, kwargs: Any, *_: Any, **__: Any
    ) -> Any:
        if target in operations.ASSIGNMENTS and operations.is_size(args[0].node):
            target = operations.ASSIGNMENTS[target]
        name = target if isinstance(target, str) else target.__name__
        package = "torch" if isinstance(target, str) else target.__module__ or ""
        is_known = package.partition(".")[0] in ("torch", "_operator") and "_ops" not in package
        if not (is_known or target in (getattr, expect)) or kwargs.get("out") is not None:
            self.watcher.refuse(f"it calls {name}, whose effects are unknown")
        if name.startswith(("dropout", "alpha_dropout")) and kwargs.get("training") is False:
            return args[0]
        node = self.graph.create_node(kind, target, self.create_arg(args), self.create_arg(kwargs))
        sources = node.all_input_nodes
        asks_size = name in ("size", "numel") or (target is getattr and args[1] == "shape")
        is_arithmetic = package == "_operator" and all(map(operations.is_size, sources))
        node.meta.update(path=self.watcher.path, is_size=asks_size or is_arithmetic)
        node.meta.update(memory=operations.memory_of(node), rank=operations.likely_rank(node))
        if not operations.is_in_place(node):
            return _Value(node, self)
        if node.meta["memory"]:
            self.watcher.refuse(f"{name} may change its input or a tensor of its own in place")
        if args and isinstance(args[0], _Value) and operations.is_tensor(args[0].node):
            node.meta["replaces_argument"] = True
            args[0].node = node  # for every name that the tensor has
            return args[0]
        return _Value(node, self)

    def assume(self, value: "_Value", attribute: str, expected: Any) -> Any:
        self.create_proxy("call_function", expect, (value, attribute, expected), {})
        return expected

    def length(self, value: "_Value") -> int:
        """The number of parts that `chunk` or `split` is asked for, or the length of a shape."""
        name, arguments = operations.name_of(value.node), value.node.args[1:2]
        match name, arguments:
            case "chunk", (int(count),):
                return self.assume(value, "length", count)
            case "split", ([*lengths],):
                return self.assume(value, "length", len(lengths))
            case ("size", ()) | ("getattr", ("shape",)) if not value.node.kwargs:
                return self.assume(value, "length", value.node.meta["rank"])
        self.watcher.refuse("it needs the length of a tensor")


class _Value(operations.AssigningProxy):
    """Stands for a tensor, or for something computed from one."""

    tracer: _Tracer

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # Only `isinstance` in the traced code may see a tensor: torch's C++ would read it as one.
        if not self.tracer.watcher.is_testing_type:
            return _Value
        self._check_type_is_known()
        return Tensor

    def __getattr__(self, name: str) -> Any:
        tracer = self.tracer
        if tracer.watcher.is_testing_type:
            self._check_type_is_known()
        member = getattr(Tensor, name)
        if name in ("dim", "ndimension"):
            return partial(tracer.assume, self, "ndim", self.node.meta["rank"])
        if callable(member):
            return partial(self._call_method, name)
        likely = {"ndim": self.node.meta["rank"], "dtype": torch.float32, "device": tracer.device}
        if name in likely:
            return tracer.assume(self, name, likely[name])
        if name not in ("shape", "T", "mT"):
            tracer.watcher.refuse(f"it reads a tensor's {name}")
        return tracer.create_proxy("call_function", getattr, (self, name), {})

    def __iter__(self) -> Iterator[Any]:
        """`a, b = value` has as many items as names. The graph checks that when it runs."""
        caller = sys._getframe(1)
        opcode, count = caller.f_code.co_code[caller.f_lasti : caller.f_lasti + 2]
        if opcode == dis.opmap["UNPACK_SEQUENCE"]:
            self.tracer.assume(self, "length", count)
        else:
            count = len(self)
        return iter([operator.getitem(cast(Any, self), nth) for nth in range(count)])

    def __bool__(self) -> bool:
        """A test that only guards an error is taken to pass. The graph checks that when it runs."""
        caller = sys._getframe(1)
        passing = passing_condition(caller.f_code, caller.f_lasti)
        if passing is None:
            cause = "size" if operations.is_size(self.node) else "values"
            self.tracer.watcher.refuse(f"it branches on a tensor's {cause}")
        return self.tracer.assume(self, "truth", passing)

    def __len__(self) -> int:
        return self.tracer.length(self)

    def _call_method(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if name in ("item", "tolist", "numpy", "data_ptr", "backward", "register_hook", "type"):
            self.tracer.watcher.refuse(f"it calls a tensor's {name}")
        return self.tracer.create_proxy("call_method", name, (self, *args), kwargs)

    def _check_type_is_known(self) -> None:
        self.tracer.watcher.is_testing_type = False
        if not operations.is_tensor(self.node):
            self.tracer.watcher.refuse("it tests the type of a computed value")
        self.tracer.watcher.is_testing_type = True
