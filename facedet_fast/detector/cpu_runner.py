"""A plan on the CPU: one native call from pixels to boxes."""

from typing import Literal, get_args

import numpy as np

from facedet_fast import _core
from facedet_fast.detector.layers import IMAGE, PIXEL_MEAN, PIXEL_SCALE, LayerKind
from facedet_fast.detector.plan import Plan
from facedet_fast.detector.pyramid import Pyramid, pyramid_for
from facedet_fast.detector.quantize import can_quantize, quantize

Precision = Literal["auto", "float32", "int8"]

# How much of an image goes through the layers at a time.
BAND_PIXELS = 1 << 20


class CpuRunner:
    """Holds a plan's weights packed for the instruction set that is active when it is made."""

    def __init__(self, plan: Plan, precision: Precision) -> None:
        quantized = precision != "float32" and can_quantize(plan) and _core.has_byte_dot()
        if precision == "int8" and not quantized:
            cause = "a CPU with VNNI" if can_quantize(plan) else "a network without a backbone"
            raise ValueError(f'precision="int8" needs {cause}')
        self.precision = "int8" if quantized else "float32"
        self._heads = tuple(plan.grids[name] for name in plan.heads)
        self._network = _core.Network(
            _native_layers(plan, quantized), quantized, 1 / PIXEL_SCALE, -PIXEL_MEAN / PIXEL_SCALE
        )

    def detect(
        self, pixels: np.ndarray, step: float, threshold: float, threads: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the boxes and scores in uint8 `pixels` [H,W,3], first reduced by `step`."""
        levels, geometry = self.pyramid(pixels, step)
        return self._network.detect(pixels, levels, geometry, threshold, BAND_PIXELS, threads)

    def heads(self, pixels: np.ndarray, step: float, threads: int) -> list[np.ndarray]:
        """Return what `detect` decodes: [rows,columns,5] by level and then by head."""
        return self._network.heads(pixels, self.pyramid(pixels, step).levels, BAND_PIXELS, threads)

    def pyramid(self, pixels: np.ndarray, step: float) -> Pyramid:
        return pyramid_for(pixels.shape[0], pixels.shape[1], step, self._heads)


def _native_layers(plan: Plan, quantized: bool) -> tuple[tuple, ...]:
    index = {layer.name: nth for nth, layer in enumerate(plan.layers)} | {IMAGE: -1}
    integers = quantize(plan) if quantized else {}
    native = []
    for layer in plan.layers:
        weight, *vectors = integers.get(layer.name) or plan.folded.get(layer.name, [None])[:2]
        if layer.source == IMAGE:  # it is read as RGBX
            weight = np.concatenate([weight, np.zeros_like(weight[:, :1])], axis=1)
        if quantized:  # four channels to an element
            weight = weight.transpose(0, 2, 3, 1).copy().view(np.float32).transpose(0, 3, 1, 2)
        wiring = index[layer.source], index[layer.shortcut or IMAGE], plan.enlarges_shortcut(layer)
        shape = layer.channels, layer.kernel, layer.stride, layer.padding
        native.append((get_args(LayerKind).index(layer.kind), *wiring, *shape, weight, *vectors))
    return tuple(native)
