"""A plan as a fixed sequence of Triton launches on fixed memory, which a CUDA graph can replay."""

import math
from collections.abc import Hashable, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from facedet_fast.detector.layers import IMAGE, PIXEL_MEAN, PIXEL_SCALE, Layer
from facedet_fast.detector.plan import Plan
from facedet_fast.detector.pyramid import Level
from facedet_fast.kernels.conv import Shortcut, conv2d
from facedet_fast.kernels.graph import Repeated, Work
from facedet_fast.kernels.launch import divide_up
from facedet_fast.kernels.pool import pool2d
from facedet_fast.kernels.shrink import shrink
from facedet_fast.ops.geometry import Axis, output_sides

Shape = tuple[int, ...]

# Triton compiles a kernel again for a pointer that is not a multiple of 16 bytes.
_ALIGNED_FLOATS = 4


class Workspace:
    """Named blocks of device memory, shared by passes that never run at the same time.

    An outgrown block is replaced, and lives on in the passes that use it. Sizes are powers of two,
    so that all the outgrown blocks together are smaller than the newest.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._blocks: dict[Hashable, Tensor] = {}

    def take(self, name: Hashable, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        size = math.prod(shape) * dtype.itemsize
        if name not in self._blocks or len(self._blocks[name]) < size:
            room = 1 << (size - 1).bit_length()
            self._blocks[name] = torch.empty(room, dtype=torch.uint8, device=self._device)
        return self._blocks[name][:size].view(dtype).view(*shape)


class Pass(NamedTuple):
    """The network on every level of one shape of batch. `run` reads `pixels` and writes `flat`."""

    pixels: Tensor  # uint8 [B,H,W,3]
    run: Repeated
    flat: Tensor  # float32: see `split_heads`
    head_shapes: list[Shape]


def split_heads(flat: Tensor, shapes: Sequence[Shape]) -> list[Tensor]:
    """Return views [B,rows,columns,5], by level and then by head."""
    return [
        flat[start : start + math.prod(shape)].view(shape)
        for start, shape in zip(_starts(shapes), shapes, strict=False)
    ]


class GpuNetwork:
    """Holds a plan's weights on a device. Features are `dtype`, with adjacent channels."""

    def __init__(self, plan: Plan, dtype: torch.dtype, device: torch.device) -> None:
        self._plan, self._dtype, self._device = plan, dtype, device
        self._blocks = _shared_blocks(plan.layers)
        self._tensors = {}
        # Converted on the host: a plain copy has ended when it returns, so any stream may follow.
        for name, (weight, bias, _) in plan.folded.items():
            taps = torch.from_numpy(weight).permute(0, 2, 3, 1).contiguous().to(dtype).to(device)
            self._tensors[name] = _channels_first(taps)[None], torch.from_numpy(bias).to(device)

    def new_pass(self, images: int, levels: Sequence[Level], workspace: Workspace) -> Pass:
        """Allocate all that a pass needs. Its input is the first level; later steps are whole."""
        shapes = [self._shapes(images, level) for level in levels]
        head_shapes = [by_name[name] for by_name in shapes for name in self._plan.heads]
        flat = workspace.take("heads", _starts(head_shapes)[-1:], torch.float32)
        heads = iter(split_heads(flat, head_shapes))
        pixels = [
            workspace.take((IMAGE, nth), by_name[IMAGE], torch.uint8)
            for nth, by_name in enumerate(shapes)
        ]
        launches: list[Work] = []
        for nth, level in enumerate(levels):
            features = {IMAGE: _channels_first(pixels[nth])}
            if nth:
                finer = _channels_first(pixels[nth - 1])
                launches.append(partial(shrink, features[IMAGE], finer, int(level.step)))
            for layer in self._plan.layers:
                block, shape = self._blocks[layer.name], shapes[nth][layer.name]
                is_head = layer.kind == "head"
                out = next(heads) if is_head else workspace.take(block, shape, self._dtype)
                features[layer.name] = _channels_first(out)
                launches.append(self._launch(layer, features))
        run = Repeated(lambda: [launch() for launch in launches], self._device)
        return Pass(pixels[0], run, flat, head_shapes)

    def _shapes(self, images: int, level: Level) -> dict[str, Shape]:
        shapes: dict[str, Shape] = {IMAGE: (images, level.rows, level.columns, 3)}
        for layer in self._plan.layers:
            window = [layer.kernel] * 2, [layer.stride] * 2, [layer.padding] * 4, (1, 1)
            sides = output_sides(shapes[layer.source][1:3], *window)
            shapes[layer.name] = images, *sides, layer.channels
        return shapes

    def _launch(self, layer: Layer, features: dict[str, Tensor]) -> Work:
        out, source = features[layer.name], features[layer.source]
        if layer.kind == "pool":
            rows, columns = (self._pool_table(layer, side) for side in out.shape[2:])
            return partial(pool2d, out, source, rows, columns, "max")
        shortcut = None
        if layer.shortcut:
            added, shift = features[layer.shortcut], int(self._plan.enlarges_shortcut(layer))
            if any(added.shape[axis] << shift < out.shape[axis] for axis in (2, 3)):
                raise ValueError(f"the shortcut of layer {layer.name!r} is smaller than the layer")
            shortcut = Shortcut(added, shift)
        weight, bias = self._tensors[layer.name]
        axis = Axis(layer.stride, -layer.padding)
        activation = "relu" if layer.kind == "relu" else None
        return partial(
            conv2d,
            *(out, source, weight, bias, axis, axis, activation),
            precise=True,
            shortcut=shortcut,
            byte_affine=(1 / PIXEL_SCALE, -PIXEL_MEAN / PIXEL_SCALE),
        )

    def _pool_table(self, layer: Layer, outputs: int) -> Tensor:
        steps = partial(torch.arange, dtype=torch.int32, device=self._device)
        return steps(outputs) * layer.stride + steps(layer.kernel)[:, None] - layer.padding


def _channels_first(images: Tensor) -> Tensor:
    return images.permute(0, 3, 1, 2)


def _starts(shapes: Sequence[Shape]) -> list[int]:
    """Where each array starts in one flat buffer, and then the buffer's length."""
    sizes = (divide_up(math.prod(shape), _ALIGNED_FLOATS) * _ALIGNED_FLOATS for shape in shapes)
    return list(accumulate(sizes, initial=0))


def _shared_blocks(layers: Sequence[Layer]) -> dict[str, int]:
    """Number the layers so that each may overwrite what the last one of its number wrote."""
    last_read = {
        name: nth for nth, layer in enumerate(layers) for name in (layer.source, layer.shortcut)
    }
    blocks: dict[str, int] = {}
    for nth, layer in enumerate(layers):
        busy = {block for name, block in blocks.items() if last_read.get(name, 0) >= nth}
        blocks[layer.name] = min(set(range(nth + 1)) - busy)
    return blocks
