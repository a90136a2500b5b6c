"""Recognises the layers of a traced classifier, whether modules, functions or methods."""

from typing import Any

from torch import fx, nn

from facedet_fast.capture.hazards import is_stock_layer
from facedet_fast.capture.tracing import label_of
from facedet_fast.ops.modules import Conv2dUnfold

# Names are in lower case and without underscores, so that nn.MaxPool2d is F.max_pool2d.
_KINDS = {
    "convolution": "conv2d conv2dunfold",
    "linear": "linear",
    "batch_norm": "batchnorm batchnorm1d batchnorm2d syncbatchnorm",
    "pool": "maxpool2d avgpool2d adaptivemaxpool2d adaptiveavgpool2d",
    "pad": "pad zeropad2d constantpad2d reflectionpad2d replicationpad2d circularpad2d",
    "reduction": "mean sum amax",
    "reshape": "flatten unflatten view reshape squeeze unsqueeze",
    "dropout": "dropout dropout1d dropout2d alphadropout featurealphadropout",
    "identity": "identity contiguous detach",
    "across_channels": "softmax logsoftmax cat concat concatenate",
    "elementwise": """
        relu relu6 leakyrelu prelu elu selu celu gelu silu mish sigmoid logsigmoid tanh hardtanh
        hardswish hardsigmoid hardshrink softplus softsign softshrink tanhshrink threshold
        abs neg exp log sqrt square pow clamp clip clampmin clampmax clone
        add sub subtract rsub mul multiply div divide truediv maximum minimum
        iadd isub imul itruediv ipow
    """,
}
_KIND_OF = {name: kind for kind, names in _KINDS.items() for name in names.split()}

_POOL = ("kernel_size", "stride", "padding")
_PARAMETERS = {
    "convolution": ("weight", "bias", "stride", "padding", "dilation", "groups", "padding_mode"),
    "linear": ("weight", "bias"),
    "batch_norm": ("running_mean", "running_var", "weight", "bias", "training", "momentum", "eps"),
    "maxpool2d": (*_POOL, "dilation"),
    "avgpool2d": _POOL,
    "pad": ("pad", "mode", "value", "padding"),
    "reduction": ("dim",),
    "across_channels": ("dim",),
    "dropout": ("p", "training"),
    "leakyrelu": ("negative_slope",),
}


class TracedLayer:
    """One call in the graph. `options` holds its arguments after the first, by name."""

    def __init__(self, node: fx.Node, root: nn.Module, values: dict[fx.Node, Any]) -> None:
        self.node = node
        self.module = root.get_submodule(str(node.target)) if node.op == "call_module" else None
        self.label = label_of(node, root)
        # A user's own function, or a layer of torch.ao, may be called relu and do anything.
        if self.module is not None:
            title = type(self.module).__name__
            known = is_stock_layer(self.module) or type(self.module) is Conv2dUnfold
        else:
            title = getattr(node.target, "__name__", str(node.target))
            package = getattr(node.target, "__module__", None) or "torch"
            known = package.split(".")[0] in ("torch", "_operator")
        self.name = title.lower().replace("_", "")
        self.kind = _KIND_OF.get(self.name) if known else None

        names = _PARAMETERS.get(self.name) or _PARAMETERS.get(self.kind or "", ())
        if self.module is not None:
            self.options = {n: getattr(self.module, n) for n in names if hasattr(self.module, n)}
        else:
            given = dict(zip(names, node.args[1:], strict=False)) | dict(node.kwargs)
            self.options = {n: fx.node.map_arg(a, values.__getitem__) for n, a in given.items()}

    def __call__(self, values: dict[fx.Node, Any]) -> Any:
        """Run it on these values of its inputs."""
        args: Any = fx.node.map_arg(self.node.args, values.__getitem__)
        kwargs: Any = fx.node.map_arg(self.node.kwargs, values.__getitem__)
        if self.node.op == "call_method":
            return getattr(args[0], str(self.node.target))(*args[1:], **kwargs)
        function: Any = self.node.target if self.module is None else self.module
        return function(*args, **kwargs)

    def refusal(self, reason: str) -> ValueError:
        return ValueError(f"cannot share layer {self.label} exactly: {reason}")
