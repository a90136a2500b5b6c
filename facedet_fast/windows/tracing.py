"""Turns a captured window classifier into steps."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx

from facedet_fast.capture.in_place import link_writes
from facedet_fast.capture.tracing import Capture
from facedet_fast.ops.checks import pair
from facedet_fast.ops.geometry import by_group, padding_sides
from facedet_fast.windows.atlas import PADDING, adaptive_taps, matching_taps, sliding_taps
from facedet_fast.windows.layers import TracedLayer
from facedet_fast.windows.steps import Apply, Convolve, Flatten, Pool, Step, Taps

_FUSED = {"leakyrelu": "leaky_relu"} | {
    n: n for n in ("relu", "relu6", "hardswish", "silu", "sigmoid")
}


_PAD_MODES = {
    "reflectionpad2d": "reflect",
    "replicationpad2d": "replicate",
    "circularpad2d": "circular",
}


@dataclass(frozen=True)
class Feature:
    """A tensor of the classifier: the step that computes it, and its [C,H,W] in one window."""

    step: int
    shape: tuple[int, int, int]


def translate(classifier: Capture, window: Tensor) -> list[Step]:
    """`classifier` is in eval mode and runs on `window`, which is [C,H,W]."""
    return _Translator(classifier, window).steps


class _Translator:
    def __init__(self, classifier: Capture, window: Tensor) -> None:
        self.steps: list[Step] = []
        # Two batch sizes show which dimensions and numbers depend on the batch.
        two, three = window.repeat(2, 1, 1, 1), window.repeat(3, 1, 1, 1)
        self.writes, self.values = link_writes(classifier, two)
        self.other_values = classifier.values(three)
        root = classifier.root
        first, *calls, last = classifier.graph.nodes
        self.features = {first: Feature(0, _sides(window[None]))}
        for node in calls:
            inputs = [source for source in node.all_input_nodes if source in self.features]
            if inputs and not _asks_for_shape(node):
                self.features[node] = self._translate(TracedLayer(node, root, self.values), inputs)
        (result,) = last.args
        if not isinstance(result, fx.Node) or result not in self.features:
            raise ValueError("the classifier must return one tensor, computed from its input")
        feature = self._flattened(self.features[result])
        if feature.step != len(self.steps) or not self.steps:
            self._add(
                Apply([feature.step], [_whole(feature)], feature.shape[0], torch.clone, False)
            )

    def _translate(self, layer: TracedLayer, inputs: list[fx.Node]) -> Feature:
        node, kind = layer.node, layer.kind
        result, other = self.values[node], self.other_values[node]
        if kind is None:
            raise layer.refusal("it is not one of the supported layers")
        if not isinstance(result, Tensor):
            raise layer.refusal("it does not return one tensor")
        if (result.shape[:1], other.shape) != ((2,), (3, *result.shape[1:])):
            raise layer.refusal("it mixes the windows of a batch")
        if kind in ("elementwise", "across_channels"):
            return self._pointwise(layer, inputs)
        if len(inputs) > 1:
            raise layer.refusal("its weights depend on the input")
        source = inputs[0]
        if kind == "dropout" and layer.options.get("training", "alpha" not in layer.name):
            raise layer.refusal("it drops values even in eval mode")
        if kind in ("dropout", "identity"):
            return self.features[source]
        if kind == "reshape":
            return self._reshape(layer, source)
        if kind == "batch_norm":
            return self._batch_norm(layer, source)
        if kind == "linear":
            return self._linear(layer, source)
        if not self._is_image(source):
            raise layer.refusal("it needs an input of shape [B,C,H,W]")
        if kind == "pad":
            return self._pad(layer, source)
        return (
            self._convolution(layer, source) if kind == "convolution" else self._pool(layer, source)
        )

    def _add(self, step: Step) -> Feature:
        self.steps.append(step)
        rows, columns = step.taps[0]
        return Feature(len(self.steps), (step.channels, rows.shape[1], columns.shape[1]))

    def _is_image(self, node: fx.Node) -> bool:
        return self.values[node].shape[1:] == self.features[node].shape

    def _flattened(self, feature: Feature) -> Feature:
        if feature.shape[1:] == (1, 1):
            return feature
        return self._add(Flatten([feature.step], [_whole(feature)], math.prod(feature.shape)))

    def _reshape(self, layer: TracedLayer, source: fx.Node) -> Feature:
        """Only the shape that the classifier sees changes, until a layer needs more."""
        feature, shape = self.features[source], self.values[layer.node].shape[1:]
        if self.values[layer.node].dtype != self.values[source].dtype:
            raise layer.refusal("it reads the bits as another dtype")
        if layer.node in self.writes:
            raise layer.refusal("it changes a shape in place")
        if shape == (math.prod(feature.shape), 1, 1):
            return self._flattened(feature)
        if len(shape) > 2 and shape != feature.shape:
            raise layer.refusal("it moves values between positions")
        return feature

    def _convolve(
        self, feature: Feature, taps: Taps, weight: Tensor, options: dict[str, Any]
    ) -> Feature:
        bias = weight.new_zeros(len(weight)) if options.get("bias") is None else options["bias"]
        # Cloned, as a layer that is called twice may have different things folded into each call.
        filters = weight.detach().clone(memory_format=torch.channels_last)
        grouped = by_group(filters, options.get("groups", 1))
        return self._add(
            Convolve([feature.step], [taps], len(weight), grouped, bias.detach().clone())
        )

    def _convolution(self, layer: TracedLayer, source: fx.Node) -> Feature:
        feature, options = self.features[source], layer.options
        kernel = options["weight"].shape[2:]
        mode = options.get("padding_mode", "zeros")
        taps = _sliding(
            feature, self.values[layer.node], kernel, options.get("stride", 1), options, mode
        )
        return self._convolve(feature, taps, options["weight"], options)

    def _linear(self, layer: TracedLayer, source: fx.Node) -> Feature:
        if self.values[source].ndim != 2:
            raise layer.refusal("it needs a flattened input")
        feature = self.features[source]
        weight = layer.options["weight"].reshape(-1, *feature.shape)
        return self._convolve(feature, _whole(feature), weight, layer.options)

    def _pad(self, layer: TracedLayer, source: fx.Node) -> Feature:
        """A sum over one tap, which is zero where the tap is padding."""
        channels, height, width = (feature := self.features[source]).shape
        options, shape = layer.options, self.values[layer.node].shape
        if options.get("value") or shape[1] != channels:
            raise layer.refusal("it must pad only the sides, and with no constant but zero")
        sides = [*options.get("pad", options.get("padding", ())), 0]
        left, top = sides[0], sides[2]
        mode = options.get("mode") or _PAD_MODES.get(layer.name, "zeros")
        rows = sliding_taps(height, shape[2], 1, 1, top, mode=mode)
        columns = sliding_taps(width, shape[3], 1, 1, left, mode=mode)
        return self._add(Pool([feature.step], [(rows, columns)], channels, "sum"))

    def _pool(self, layer: TracedLayer, source: fx.Node) -> Feature:
        feature, options, result = self.features[source], layer.options, self.values[layer.node]
        _, height, width = feature.shape
        if layer.kind == "reduction":
            dims = {dim % 4 for dim in np.atleast_1d(options.get("dim", 0))}
            if dims != {2, 3}:
                raise layer.refusal("it must reduce both spatial dimensions and no others")
            rows, columns = _whole(feature)
        elif "adaptive" in layer.name:
            rows, columns = (
                adaptive_taps(height, result.shape[2]),
                adaptive_taps(width, result.shape[3]),
            )
        else:
            kernel = pair("kernel_size", options["kernel_size"], 1)
            rows, columns = _sliding(
                feature, result, kernel, options.get("stride") or kernel, options
            )
        kind, scale = "max" if "max" in layer.name else "sum", None
        if kind == "sum":
            # The layer itself tells what it divides by, whatever its options.
            of_ones = layer(self.values | {source: torch.ones_like(self.values[source])})
            counts = np.outer((rows != PADDING).sum(0), (columns != PADDING).sum(0))
            scale = of_ones[0, 0].reshape(counts.shape) / result.new_tensor(counts)
            scale = scale[0, 0] if (scale == scale[0, 0]).all() else scale
        if len(rows) * len(columns) > 9 and (scale is None or scale.ndim == 0):
            # One axis at a time reads far fewer values.
            taps = rows, matching_taps(width, width)
            feature = self._add(Pool([feature.step], [taps], feature.shape[0], kind))
            rows = matching_taps(rows.shape[1], rows.shape[1])
        return self._add(Pool([feature.step], [(rows, columns)], feature.shape[0], kind, scale))

    def _open_convolution(self, source: fx.Node) -> Convolve | None:
        """The step that computes `source`, if nothing else will see its result."""
        feature = self.features[source]
        step = self.steps[-1] if 0 < feature.step == len(self.steps) else None
        names = [node for node, other in self.features.items() if other.step == feature.step]
        private = all(len(node.users) == 1 for node in names)
        return step if isinstance(step, Convolve) and step.activation is None and private else None

    def _batch_norm(self, layer: TracedLayer, source: fx.Node) -> Feature:
        options = layer.options
        if options.get("training") or options.get("running_mean") is None:
            raise layer.refusal("it normalises by the batch's own statistics")
        step = self._open_convolution(source)
        if step is None or len(options["running_mean"]) != step.channels:
            return self._pointwise(layer, [source])
        gain = (options["running_var"].double() + options.get("eps", 1e-5)).rsqrt()
        if options.get("weight") is not None:
            gain = gain * options["weight"]
        shift = 0 if options.get("bias") is None else options["bias"]
        step.weight.copy_(step.weight * gain.reshape(*step.weight.shape[:2], 1, 1, 1))
        step.bias.copy_((step.bias - options["running_mean"].double()) * gain + shift)
        return self.features[source]

    def _pointwise(self, layer: TracedLayer, inputs: list[fx.Node]) -> Feature:
        result = self.values[layer.node]
        fusable = layer.name in _FUSED and layer.options.get("negative_slope", 0.01) == 0.01
        if fusable and len(inputs) == 1 and (step := self._open_convolution(inputs[0])):
            step.activation = _FUSED[layer.name]
            return self.features[inputs[0]]

        flat = result.ndim <= 2
        if not all(
            self.values[n].ndim == result.ndim and (flat or self._is_image(n)) for n in inputs
        ):
            raise layer.refusal("its inputs must all be [B,C,H,W], or all be flattened")
        dim = layer.options.get("dim")
        if layer.kind == "across_channels" and (1 if dim is None else dim % result.ndim) != 1:
            raise layer.refusal("it works along another dimension than the channels")
        constants = {n: self.values[n] for n in layer.node.all_input_nodes if n not in inputs}
        for node, value in constants.items():
            if not isinstance(value, Tensor) and value != self.other_values[node]:
                raise layer.refusal("it depends on the size of the batch")
            by_channel = flat or layer.name in ("prelu", "batchnorm")
            if isinstance(value, Tensor) and not by_channel and math.prod(value.shape[-2:]) != 1:
                raise layer.refusal("it has a constant that varies across the window")

        features = [self.features[node] for node in inputs]
        features = [self._flattened(feature) for feature in features] if flat else features
        channels, height, width = _sides(result)
        taps = [
            (matching_taps(f.shape[1], height), matching_taps(f.shape[2], width)) for f in features
        ]
        overwritten = self.writes.get(layer.node)
        if overwritten is not None and overwritten not in inputs:
            raise layer.refusal("it writes in place to a constant")

        def function(*atlases: Tensor) -> Tensor:
            given = dict(zip(inputs, atlases, strict=True))
            if overwritten is not None:
                given[overwritten] = given[overwritten].clone()
            return layer(constants | given)

        steps = [feature.step for feature in features]
        return self._add(Apply(steps, taps, channels, function, flat, layer.name))


def _asks_for_shape(node: fx.Node) -> bool:
    if node.target is getattr:
        return node.args[1] in ("shape", "ndim", "dtype", "device")
    return node.op == "call_method" and node.target in ("size", "dim")


def _sides(batch: Tensor) -> tuple[int, int, int]:
    if batch.ndim == 4:
        return batch.shape[1], batch.shape[2], batch.shape[3]
    return batch[0].numel(), 1, 1


def _whole(feature: Feature) -> Taps:
    return adaptive_taps(feature.shape[1], 1), adaptive_taps(feature.shape[2], 1)


def _sliding(
    feature: Feature,
    result: Tensor,
    kernel: Any,
    stride: Any,
    options: dict[str, Any],
    mode: str = "zeros",
) -> Taps:
    stride, dilation = pair("stride", stride, 1), pair("dilation", options.get("dilation", 1), 1)
    padding = padding_sides(options.get("padding", 0), kernel, stride, dilation)
    sizes, outputs = feature.shape[1:], result.shape[2:]
    rows, columns = (
        sliding_taps(sizes[i], outputs[i], kernel[i], stride[i], padding[i], dilation[i], mode)
        for i in (0, 1)
    )
    return rows, columns
