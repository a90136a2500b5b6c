"""A network's forward pass in training: in bfloat16 where that is fast, and fused on the CPU."""

from functools import partial
from typing import Any

import numba
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from facedet_fast.compiling import cached_njit
from facedet_fast.graph import IMAGE, Conv
from facedet_fast.graph.module import GraphModule
from facedet_fast.ops.conv import conv2d_unfold
from facedet_fast.ops.modules import swap_convolutions
from facedet_fast.training.batch_norm import batch_norm_relu, elements_of
from facedet_fast.training.intrinsics import narrow
from facedet_fast.training.precision import fastest_dtype
from facedet_fast.training.workers import give_numba_torchs_threads

# Training does not need Winograd's rounding error guarded: it is far below bfloat16's.
_our_conv2d = partial(conv2d_unfold, algorithm="winograd")


def training_module(network: nn.Module) -> nn.Module:
    """Return a module with `network`'s parameters that takes a task's batches to its outputs.

    A window network takes RGB [B,3,H,W] on the CPU. A graph's module takes RGBX bytes [B,4,H,W]
    with adjacent channels, on its own device.
    """
    device = next(network.parameters()).device
    dtype = fastest_dtype(device)
    if isinstance(network, GraphModule):
        return (FusedNetwork if device.type == "cpu" else GpuNetwork)(network, dtype)
    if device.type == "cpu" and dtype == torch.float32:
        swap_convolutions(network, algorithm="winograd")
    return _Autocast(network, device, dtype)


class _Autocast(nn.Module):
    def __init__(self, network: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        self.network, self._device, self._dtype = network, device, dtype

    def forward(self, batch: Tensor) -> Any:
        pixels = batch.to(self._device, self._dtype, memory_format=torch.channels_last)
        is_mixed = self._dtype == torch.bfloat16
        with torch.autocast(self._device.type, torch.bfloat16, enabled=is_mixed):
            return self.network(pixels)


class FusedNetwork(nn.Module):
    """A graph's module in training mode, with one op for all that follows a convolution."""

    def __init__(self, network: GraphModule, dtype: torch.dtype) -> None:
        super().__init__()
        self.network, self._dtype = network, dtype
        # In float32 ours is faster than torch's.
        self._conv2d: Any = F.conv2d if dtype == torch.bfloat16 else _our_conv2d
        # AMX multiplies bfloat16 so fast that Winograd in float32 would lose.
        self._uses_winograd = not torch.cpu.get_capabilities().get("amx_bf16", False)

    def forward(self, batch: Tensor) -> list[Tensor]:
        features: dict[str, Tensor] = {}
        for node in self.network.graph.nodes:
            module: Any = self.network.get_submodule(node.name)
            if not isinstance(node, Conv):
                features[node.name] = module(features[node.input])
                continue
            if node.input == IMAGE:
                result = self._stem(batch, module.conv)
            else:
                result = self._convolve(features[node.input], module.conv)
            residual = self._residual(node, features, result)
            relu = node.activation == "relu"
            if node.batch_norm:
                result = self._normalize(result, module.norm, residual, relu)
            else:
                result = _add_and_rectify(result, residual, relu)
            features[node.name] = result
        return [features[name] for name in self.network.graph.outputs]

    def _normalize(
        self, input: Tensor, norm: nn.BatchNorm2d, residual: Tensor | None, relu: bool
    ) -> Tensor:
        return batch_norm_relu(input, norm, residual, relu)

    def _convolve(self, input: Tensor, conv: nn.Conv2d) -> Tensor:
        if self._uses_winograd and _suits_winograd(conv):
            result = _our_conv2d(input.float(), conv.weight, conv.bias, conv.stride, conv.padding)
            return result.to(self._dtype)
        bias = None if conv.bias is None else conv.bias.to(self._dtype)
        return self._conv2d(input, conv.weight.to(self._dtype), bias, conv.stride, conv.padding)

    def _stem(self, batch: Tensor, conv: nn.Conv2d) -> Tensor:
        """Where windows only touch, it is a 1x1 convolution of patches, at under half the cost."""
        if conv.kernel_size != conv.stride or conv.padding != (0, 0) or conv.bias is not None:
            return self._convolve(self._patches(batch, 1), conv)
        weight = conv.weight.permute(0, 2, 3, 1).flatten(1)[..., None, None]
        return self._conv2d(self._patches(batch, conv.stride[0]), weight.to(self._dtype))

    def _patches(self, batch: Tensor, side: int) -> Tensor:
        """Return the normalised pixels of each square of `side`, as that many channels."""
        count, _, height, width = batch.shape
        shape = count, 3 * side * side, height // side, width // side
        patches = torch.empty(shape, dtype=self._dtype, memory_format=torch.channels_last)
        graph = self.network.graph
        pixels = batch.permute(0, 2, 3, 1).contiguous().numpy().reshape(count, height, -1)
        rows = elements_of(patches).reshape(count, height // side, -1)
        give_numba_torchs_threads()
        # The tuple's length compiles the patch's width in.
        _cut_patches(rows, pixels, (0,) * side, graph.pixel_mean, graph.pixel_scale)
        return patches

    def _residual(self, node: Conv, features: dict[str, Tensor], like: Tensor) -> Tensor | None:
        if node.residual is None:
            return None
        residual, (height, width) = features[node.residual], like.shape[2:]
        if self.network.graph.residual_zoom(node) == 2:
            return _Enlarge.apply(residual, height, width)
        return residual if residual.shape == like.shape else residual[..., :height, :width]


class GpuNetwork(FusedNetwork):
    """The same on torch's own ops. cuDNN too is far quicker on patches than on three channels."""

    def __init__(self, network: GraphModule, dtype: torch.dtype) -> None:
        super().__init__(network, dtype)
        self._conv2d, self._uses_winograd = F.conv2d, False

    def _normalize(
        self, input: Tensor, norm: nn.BatchNorm2d, residual: Tensor | None, relu: bool
    ) -> Tensor:
        return _add_and_rectify(norm(input), residual, relu)

    def _patches(self, batch: Tensor, side: int) -> Tensor:
        squares = batch[:, :3].unfold(2, side, side).unfold(3, side, side)
        patches = squares.permute(0, 2, 3, 4, 5, 1).flatten(3).permute(0, 3, 1, 2).to(self._dtype)
        return patches.sub_(self.network.graph.pixel_mean).div_(self.network.graph.pixel_scale)


def _add_and_rectify(input: Tensor, residual: Tensor | None, relu: bool) -> Tensor:
    total = input if residual is None else input + residual
    return total.relu() if relu else total


def _suits_winograd(conv: nn.Conv2d) -> bool:
    """On Zen 5, it then beats bfloat16 by a tenth to a fifth, though in float32 and with casts."""
    return conv.kernel_size == (3, 3) and conv.stride == (1, 1) and conv.in_channels >= 48


class _Enlarge(torch.autograd.Function):
    """Repeats each pixel 2x2 and crops. torch's own gradient is several times slower."""

    @staticmethod
    def forward(ctx: Any, input: Tensor, height: int, width: int) -> Tensor:
        ctx.size = input.shape[2:]
        enlarged = F.interpolate(input, scale_factor=2)[..., :height, :width]
        return enlarged.contiguous(memory_format=torch.channels_last)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        height, width = ctx.size
        count, channels = grad.shape[:2]
        total = grad.new_zeros(count, height, width, channels).permute(0, 3, 1, 2)
        for row in 0, 1:
            for column in 0, 1:
                part = grad[..., row::2, column::2]
                total[..., : part.shape[2], : part.shape[3]] += part
        return total, None, None


@cached_njit(parallel=True)
def _cut_patches(
    rows: np.ndarray, pixels: np.ndarray, across: tuple[int, ...], mean: float, scale: float
) -> None:
    """Fill `rows` [B,H/side,W/side*side*side*3] from the RGBX bytes `pixels` [B,H,W*4]."""
    for image in numba.prange(len(rows)):
        _cut_image(rows[image], pixels[image], across, np.float32(mean), np.float32(1 / scale))


@numba.njit
def _cut_image(
    rows: np.ndarray, pixels: np.ndarray, across: tuple[int, ...], mean: float, factor: float
) -> None:
    side = len(across)
    line = np.empty(rows.shape[1], np.uint8)
    for row in range(len(rows)):
        for patch in range(len(line) // (3 * side * side)):
            for y in range(side):
                source = pixels[row * side + y]
                for x in range(side):
                    start, to = 4 * (patch * side + x), 3 * ((patch * side + y) * side + x)
                    for channel in range(3):
                        line[np.uint64(to + channel)] = source[np.uint64(start + channel)]
        out = rows[row]
        for i in range(len(line)):
            out[i] = narrow((np.float32(line[i]) - mean) * factor, out)
