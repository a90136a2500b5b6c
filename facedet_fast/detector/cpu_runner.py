"""A plan on the CPU: one native call from pixels to boxes."""

from typing import Literal, get_args

import numpy as np

from facedet_fast import _core
from facedet_fast.detector.layers import IMAGE, PIXEL_MEAN, PIXEL_SCALE, Layer, LayerKind
from facedet_fast.detector.plan import Plan
from facedet_fast.detector.pyramid import Pyramid, pyramid_for
from facedet_fast.detector.quantize import Quantized, can_quantize, quantize

Precision = Literal["auto", "float32", "int8"]

# How much of an image goes through the layers at a time.
BAND_PIXELS = 1 << 20
INT8_NEEDS = 'the instruction set "avx2", or "avx512" with VNNI'


class CpuRunner:
    """Holds a plan's weights packed for the instruction set that is active when it is made."""

    def __init__(self, plan: Plan, precision: Precision) -> None:
        sum_bits = byte_sum_bits() if precision != "float32" and can_quantize(plan) else 0
        if precision == "int8" and not sum_bits:
            cause = INT8_NEEDS if can_quantize(plan) else "a network without a backbone"
            raise ValueError(f'precision="int8" needs {cause}')
        self.precision = "int8" if sum_bits else "float32"
        self._heads = tuple(plan.grids[name] for name in plan.heads)
        self._network = _core.Network(
            _native_layers(plan, sum_bits), sum_bits, 1 / PIXEL_SCALE, -PIXEL_MEAN / PIXEL_SCALE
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

    def seconds(self, pixels: np.ndarray, step: float, threads: int) -> list[float]:
        """Time one pass: each layer over all the levels, and last the making of those levels."""
        levels = self.pyramid(pixels, step).levels
        return self._network.seconds(pixels, levels, BAND_PIXELS, threads)

    def pyramid(self, pixels: np.ndarray, step: float) -> Pyramid:
        return pyramid_for(pixels.shape[0], pixels.shape[1], step, self._heads)


def byte_sum_bits() -> int:
    """Return the width of int8's sums in the active instruction set: 32 with VNNI, 16, or 0."""
    return next(filter(_core.sums_bytes_in, (32, 16)), 0)


def _native_layers(plan: Plan, sum_bits: int) -> tuple[tuple, ...]:
    index = {layer.name: nth for nth, layer in enumerate(plan.layers)} | {IMAGE: -1}
    integers = quantize(plan, sum_bits) if sum_bits else {}
    native = []
    for layer in plan.layers:
        arrays = () if layer.kind == "pool" else _arrays(layer, integers.get(layer.name), plan)
        wiring = index[layer.source], index[layer.shortcut or IMAGE], plan.enlarges_shortcut(layer)
        shape = layer.channels, layer.kernel, layer.stride, layer.padding
        native.append((get_args(LayerKind).index(layer.kind), *wiring, *shape, *arrays))
    return tuple(native)


def _arrays(layer: Layer, quantized: Quantized | None, plan: Plan) -> tuple:
    weight, *vectors = quantized or plan.folded[layer.name][:2]
    assert weight is not None
    if layer.source == IMAGE:  # it is read as RGBX
        weight = np.concatenate([weight, np.zeros_like(weight[:, :1])], axis=1)
    if quantized:  # four channels to an element
        weight = weight.transpose(0, 2, 3, 1).copy().view(np.float32).transpose(0, 3, 1, 2)
    if quantized and quantized.factors is not None:  # two to an element, in whole vectors
        pairs = np.ascontiguousarray(quantized.factors).view(np.float32)[..., 0]
        vectors[-1] = np.pad(pairs, [(0, -len(pairs) % 8), (0, 0)]).T.copy()
    return weight, *vectors
