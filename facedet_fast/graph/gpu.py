"""A plan as a fixed sequence of Triton launches on fixed memory, which a CUDA graph can replay."""

import math
from collections.abc import Hashable, Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from facedet_fast.graph.folding import Plan
from facedet_fast.graph.image_graph import Level
from facedet_fast.graph.nodes import IMAGE, ImageNode, MaxPool, inputs_of, padding_of
from facedet_fast.graph.resampling import resampling_taps
from facedet_fast.kernels.conv import Shortcut, conv2d
from facedet_fast.kernels.graph import Work, side_by_side
from facedet_fast.kernels.launch import divide_up
from facedet_fast.kernels.pixels import Pixels, bind_resample, bind_stem
from facedet_fast.kernels.pool import pool2d
from facedet_fast.ops.geometry import Axis

Shape = tuple[int, ...]

# Triton compiles a kernel again for a pointer that is not a multiple of 16 bytes.
_ALIGNED_FLOATS = 4


class Workspace:
    """Named blocks of memory, shared by passes that never run at the same time.

    An outgrown block is replaced, and lives on in the passes that use it. Sizes are powers of two,
    so that all the outgrown blocks together are smaller than the newest.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._blocks: dict[Hashable, Tensor] = {}

    def take(
        self, name: Hashable, shape: Sequence[int], dtype: torch.dtype, on_host: bool = False
    ) -> Tensor:
        """Memory `on_host` is pinned, so that kernels and copies can reach it without waiting."""
        size = math.prod(shape) * dtype.itemsize
        if name not in self._blocks or len(self._blocks[name]) < size:
            self._blocks[name] = torch.empty(
                1 << (size - 1).bit_length(),
                dtype=torch.uint8,
                device="cpu" if on_host else self.device,
                pin_memory=on_host and self.device.type == "cuda",
            )
        return self._blocks[name][:size].view(dtype).view(*shape)


class LevelLaunches(NamedTuple):
    resample: Work | None  # makes the level's pixels, unless they are the image's own
    nodes: dict[str, Work]


class Pass(NamedTuple):
    """The network on every level of one shape of batch."""

    levels: list[LevelLaunches]
    flat: Tensor  # float32
    outputs: list[Tensor]  # views of `flat`: [B,rows,columns,channels], by level and then by output

    def run(self, first: int = 0) -> None:
        """Fill `flat`. Each level's nodes run beside all that the coarser levels need."""
        resample, nodes = self.levels[first]
        if resample:
            resample()

        def run_nodes() -> None:
            for launch in nodes.values():
                launch()

        if first + 1 < len(self.levels):
            side_by_side(run_nodes, partial(self.run, first + 1))
        else:
            run_nodes()


class GpuNetwork:
    """Holds a plan's weights on a device. Features are `dtype`, with adjacent channels."""

    def __init__(self, plan: Plan, dtype: torch.dtype, device: torch.device) -> None:
        self._graph, self._dtype, self._device = plan.graph, dtype, device
        self._blocks = _shared_blocks(plan.graph.nodes)
        self._tensors = {}
        # Converted on the host: a plain copy has ended when it returns, so any stream may follow.
        for name, (weight, bias, _) in plan.folded.items():
            taps = _channels_first(torch.from_numpy(weight).to(dtype))
            taps = taps.contiguous() if name == plan.graph.nodes[0].name else taps
            self._tensors[name] = taps.to(device), torch.from_numpy(bias).to(device)

    def new_pass(self, pixels: Pixels, levels: Sequence[Level], workspace: Workspace) -> Pass:
        """Allocate all that a pass over `pixels` needs."""
        graph, images = self._graph, len(pixels.tensor)
        shapes = [self._shapes(images, level) for level in levels]
        output_shapes = [by_name[name] for by_name in shapes for name in graph.outputs]
        *starts, length = _starts(output_shapes)
        flat = workspace.take("outputs", (length,), torch.float32)
        outputs = [
            flat[start : start + math.prod(shape)].view(shape)
            for start, shape in zip(starts, output_shapes, strict=True)
        ]
        unused, launches = iter(outputs), []
        for nth, (rows, columns, step) in enumerate(levels):
            resample = None
            if step != 1:
                planes = workspace.take((nth, IMAGE), (images, 3, rows, columns), torch.uint8)
                height, width = pixels.tensor.shape[2:]
                tables = taps_table(rows, step, height), taps_table(columns, step, width)
                taps = (table.to(self._device) for table in tables)
                resample, pixels = bind_resample(planes, pixels, *taps), Pixels(planes)
            features, nodes = {}, {}
            for node in graph.nodes:
                block, shape = (nth, self._blocks[node.name]), shapes[nth][node.name]
                is_output = node.name in graph.outputs
                out = next(unused) if is_output else workspace.take(block, shape, self._dtype)
                features[node.name] = _channels_first(out)
                nodes[node.name] = self._launch(node, pixels, features)
            launches.append(LevelLaunches(resample, nodes))
        return Pass(launches, flat, outputs)

    def _shapes(self, images: int, level: Level) -> dict[str, Shape]:
        rows, columns = self._graph.sides(level.rows), self._graph.sides(level.columns)
        return {
            name: (images, rows[name], columns[name], grid.channels)
            for name, grid in self._graph.grids.items()
        }

    def _launch(self, node: ImageNode, pixels: Pixels, features: dict[str, Tensor]) -> Work:
        graph, out = self._graph, features[node.name]
        if isinstance(node, MaxPool):
            rows, columns = (self._pool_table(node, side) for side in out.shape[2:])
            return partial(pool2d, out, features[node.input], rows, columns, "max")
        weight, bias = self._tensors[node.name]
        if node.input == IMAGE:
            return bind_stem(
                *(out, pixels, weight, bias),
                stride=node.stride,
                padding=padding_of(node),
                mean=graph.pixel_mean,
                scale=graph.pixel_scale,
                relu=node.activation == "relu",
            )
        residual = None
        if node.residual:
            residual = Shortcut(features[node.residual], int(graph.residual_zoom(node) == 2))
        axis = Axis(node.stride, -padding_of(node))
        return partial(
            conv2d,
            *(out, features[node.input], weight[None], bias, axis, axis, node.activation),
            precise=True,
            shortcut=residual,
        )

    def _pool_table(self, node: MaxPool, outputs: int) -> Tensor:
        positions = partial(torch.arange, dtype=torch.int32, device=self._device)
        return positions(outputs) * node.stride + positions(node.kernel)[:, None] - padding_of(node)


def taps_table(outputs: int, step: float, inputs: int) -> Tensor:
    """Return `resampling_taps` as `bind_resample` takes them, on the host."""
    sources, weights = resampling_taps(outputs, step, inputs)
    return torch.from_numpy(np.concatenate([sources[:1], weights], dtype=np.int32))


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
