"""The steps of a shared classifier. Each turns its inputs' atlases into its own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from facedet_fast.ops.arrays import empty_image
from facedet_fast.ops.compute.conv import conv2d_kernel
from facedet_fast.ops.compute.pool import pool2d
from facedet_fast.ops.geometry import Axis
from facedet_fast.windows.atlas import Layout, as_progression

Taps = tuple[np.ndarray, np.ndarray]  # for rows and for columns, each [taps, positions]


class Reads:
    """A layout in the forms that the kernels take, on their device."""

    def __init__(self, layout: Layout, device: torch.device) -> None:
        self.size = layout.size
        self.positions = torch.from_numpy(layout.positions).to(device)
        self.table = torch.from_numpy(layout.reads).to(device)
        self.progressions = [as_progression(tap[None]) for tap in layout.reads]
        progression = as_progression(layout.reads)
        self.plain = progression and Axis(*progression)

    def gather(self, atlas: Tensor, dim: int, tap: int) -> Tensor:
        """What one tap reads, along one dimension."""
        index: Any = self.table[tap]
        if progression := self.progressions[tap]:
            stride, origin, _ = progression
            index = slice(origin, origin + stride * self.size, stride)
        return atlas[:, :, index] if dim == 2 else atlas[:, :, :, index]


@dataclass
class Step:
    inputs: list[int]  # 0 is the image, and n the result of the nth step
    taps: list[Taps]  # for each input
    channels: int

    def run(self, atlases: list[Tensor], rows: Reads, columns: Reads, backend: str) -> Tensor:
        raise NotImplementedError

    def _empty(self, like: Tensor, rows: Reads, columns: Reads) -> Tensor:
        return empty_image(like, (like.shape[0], self.channels, rows.size, columns.size), True)


@dataclass
class Convolve(Step):
    weight: Tensor  # [groups, outputs, inputs, KH, KW]
    bias: Tensor
    activation: str | None = None

    def run(self, atlases: list[Tensor], rows: Reads, columns: Reads, backend: str) -> Tensor:
        (atlas,) = atlases
        if rows.plain and columns.plain:
            axes = rows.plain, columns.plain
        else:
            axes = Axis(table=rows.table), Axis(table=columns.table)
            atlas = _interleaved(atlas)
        out = self._empty(atlas, rows, columns)
        # Winograd and TF32 round too coarsely to match per-window logits within 1e-5.
        conv2d_kernel(backend)(
            out, atlas, self.weight, self.bias, *axes, self.activation, "precise"
        )
        return out


@dataclass
class Pool(Step):
    kind: str  # "max" or "sum"
    scale: Tensor | None = None  # one number, or one for each position in a window

    def run(self, atlases: list[Tensor], rows: Reads, columns: Reads, backend: str) -> Tensor:
        out = self._empty(atlases[0], rows, columns)
        pool2d(backend, out, _interleaved(atlases[0]), rows.table, columns.table, self.kind)
        if self.scale is not None:
            out *= (
                self.scale[rows.positions][:, columns.positions] if self.scale.ndim else self.scale
            )
        return out


@dataclass
class Apply(Step):
    """A function of each position's channels alone."""

    function: Callable[..., Tensor]
    flat: bool  # it takes [N,C], and not [B,C,H,W]
    activation: str | None = None  # the name of the function

    def run(self, atlases: list[Tensor], rows: Reads, columns: Reads, backend: str) -> Tensor:
        aligned = [
            columns.gather(rows.gather(atlas, 2, tap), 3, tap) for tap, atlas in enumerate(atlases)
        ]
        if not self.flat:
            return self.function(*aligned)
        result = self.function(*(atlas.permute(0, 2, 3, 1).flatten(0, 2) for atlas in aligned))
        return result.reshape(-1, rows.size, columns.size, self.channels).permute(0, 3, 1, 2)


@dataclass
class Flatten(Step):
    """Moves every position of a window into the channels."""

    def run(self, atlases: list[Tensor], rows: Reads, columns: Reads, backend: str) -> Tensor:
        picked = atlases[0][:, :, rows.table[:, None, :, None], columns.table[None, :, None, :]]
        return picked.flatten(1, 3)


def _interleaved(atlas: Tensor) -> Tensor:
    return atlas if atlas.stride(1) == 1 else atlas.contiguous(memory_format=torch.channels_last)
