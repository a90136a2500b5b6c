"""A plan as a fixed sequence of Triton launches on fixed memory, which a CUDA graph can replay."""

import math
from collections.abc import Hashable, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from facedet_fast.graph.folding import Plan
from facedet_fast.graph.image_graph import Level
from facedet_fast.graph.nodes import IMAGE, ImageNode, MaxPool, inputs_of, padding_of
from facedet_fast.kernels.conv import Shortcut, conv2d
from facedet_fast.kernels.graph import CudaGraphRunner, Work
from facedet_fast.kernels.launch import divide_up
from facedet_fast.kernels.pool import pool2d
from facedet_fast.kernels.shrink import shrink
from facedet_fast.ops.geometry import Axis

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
    run: CudaGraphRunner
    flat: Tensor  # float32: see `split_outputs`
    output_shapes: list[Shape]
    launches: list[tuple[str, Work]]  # what `run` does, under each node's name or IMAGE


def split_outputs(flat: Tensor, shapes: Sequence[Shape]) -> list[Tensor]:
    """Return views [B,rows,columns,channels], by level and then by output."""
    return [
        flat[start : start + math.prod(shape)].view(shape)
        for start, shape in zip(_starts(shapes), shapes, strict=False)
    ]


class GpuNetwork:
    """Holds a plan's weights on a device. Features are `dtype`, with adjacent channels."""

    def __init__(self, plan: Plan, dtype: torch.dtype, device: torch.device) -> None:
        self._graph, self._dtype, self._device = plan.graph, dtype, device
        self._blocks = _shared_blocks(plan.graph.nodes)
        self._tensors = {}
        # Converted on the host: a plain copy has ended when it returns, so any stream may follow.
        for name, (weight, bias, _) in plan.folded.items():
            taps = torch.from_numpy(weight).to(dtype).to(device)
            self._tensors[name] = _channels_first(taps)[None], torch.from_numpy(bias).to(device)

    def new_pass(self, images: int, levels: Sequence[Level], workspace: Workspace) -> Pass:
        """Allocate all that a pass needs. Its input is the first level; later steps are whole."""
        graph = self._graph
        shapes = [self._shapes(images, level) for level in levels]
        output_shapes = [by_name[name] for by_name in shapes for name in graph.outputs]
        flat = workspace.take("outputs", _starts(output_shapes)[-1:], torch.float32)
        outputs = iter(split_outputs(flat, output_shapes))
        pixels = [
            workspace.take((IMAGE, nth), by_name[IMAGE], torch.uint8)
            for nth, by_name in enumerate(shapes)
        ]
        launches: list[tuple[str, Work]] = []
        for nth, level in enumerate(levels):
            features = {IMAGE: _channels_first(pixels[nth])}
            if nth:
                finer = _channels_first(pixels[nth - 1])
                launches.append((IMAGE, partial(shrink, features[IMAGE], finer, int(level.step))))
            for node in graph.nodes:
                block, shape = self._blocks[node.name], shapes[nth][node.name]
                is_output = node.name in graph.outputs
                out = next(outputs) if is_output else workspace.take(block, shape, self._dtype)
                features[node.name] = _channels_first(out)
                launches.append((node.name, self._launch(node, features)))
        run = CudaGraphRunner(lambda: [launch() for _, launch in launches], self._device)
        return Pass(pixels[0], run, flat, output_shapes, launches)

    def _shapes(self, images: int, level: Level) -> dict[str, Shape]:
        rows, columns = self._graph.sides(level.rows), self._graph.sides(level.columns)
        return {
            name: (images, rows[name], columns[name], grid.channels)
            for name, grid in self._graph.grids.items()
        }

    def _launch(self, node: ImageNode, features: dict[str, Tensor]) -> Work:
        graph, out, source = self._graph, features[node.name], features[node.input]
        if isinstance(node, MaxPool):
            rows, columns = (self._pool_table(node, side) for side in out.shape[2:])
            return partial(pool2d, out, source, rows, columns, "max")
        residual = None
        if node.residual:
            residual = Shortcut(features[node.residual], int(graph.residual_zoom(node) == 2))
        weight, bias = self._tensors[node.name]
        axis = Axis(node.stride, -padding_of(node))
        return partial(
            conv2d,
            *(out, source, weight, bias, axis, axis, node.activation),
            precise=True,
            shortcut=residual,
            byte_affine=(1 / graph.pixel_scale, -graph.pixel_mean / graph.pixel_scale),
        )

    def _pool_table(self, node: MaxPool, outputs: int) -> Tensor:
        positions = partial(torch.arange, dtype=torch.int32, device=self._device)
        return positions(outputs) * node.stride + positions(node.kernel)[:, None] - padding_of(node)


def _channels_first(images: Tensor) -> Tensor:
    return images.permute(0, 3, 1, 2)


def _starts(shapes: Sequence[Shape]) -> list[int]:
    """Where each array starts in one flat buffer, and then the buffer's length."""
    sizes = (divide_up(math.prod(shape), _ALIGNED_FLOATS) * _ALIGNED_FLOATS for shape in shapes)
    return list(accumulate(sizes, initial=0))


def _shared_blocks(nodes: Sequence[ImageNode]) -> dict[str, int]:
    """Number the nodes so that each may overwrite what the last one of its number wrote."""
    last_read = {name: nth for nth, node in enumerate(nodes) for name in inputs_of(node)}
    blocks: dict[str, int] = {}
    for nth, node in enumerate(nodes):
        busy = {block for name, block in blocks.items() if last_read.get(name, 0) >= nth}
        blocks[node.name] = min(set(range(nth + 1)) - busy)
    return blocks
