"""Runs a classifier's steps over images, a tile of windows at a time."""

from dataclasses import replace
from itertools import pairwise, product
from typing import NamedTuple

import torch
from torch import Tensor

from facedet_fast.windows.atlas import PADDING, lay_out, pixel_places
from facedet_fast.windows.geometry import windows_along
from facedet_fast.windows.steps import Convolve, Reads, Step

# The elements of a tile's largest atlas: within the last-level cache, or enough to fill a GPU.
_CPU_ATLAS, _GPU_ATLAS = 1 << 20, 1 << 25


class AxisPlan(NamedTuple):
    """Every step's reads along one axis, for some number of windows."""

    reads: list[Reads]
    pixels: int


class Program:
    def __init__(self, steps: list[Step], window: int, stride: int, device: torch.device) -> None:
        self.steps, self.window, self.stride, self.device = steps, window, stride, device
        self._plans: dict[tuple[int, int], AxisPlan] = {}
        self._last_use = {source: i for i, step in enumerate(steps) for source in step.inputs}
        self._budget = _CPU_ATLAS if device.type == "cpu" else _GPU_ATLAS
        # Smaller tiles would spend more on the pixels that they have in common than they save.
        self._tile = max(4 * window // stride, 4)
        while self._tile < 1024 and self._largest_atlas(*[self._tile * 5 // 4] * 2) <= self._budget:
            self._tile = self._tile * 5 // 4

    @property
    def gives_probabilities(self) -> bool:
        return getattr(self.steps[-1], "activation", None) in ("sigmoid", "softmax")

    def __call__(self, images: Tensor, backend: str) -> Tensor:
        rows, columns = (self._spans(size) for size in images.shape[2:])
        grid = (windows_along(size, self.window, self.stride) for size in images.shape[2:])
        scores = images.new_empty((len(images), self.steps[-1].channels, *grid))
        for (top, bottom), (left, right) in product(rows, columns):
            plans = self._plan(0, bottom - top), self._plan(1, right - left)
            pixels = images.narrow(2, top * self.stride, plans[0].pixels)
            pixels = pixels.narrow(3, left * self.stride, plans[1].pixels)
            images_at_once = max(self._budget // self._largest_atlas(bottom - top, right - left), 1)
            for first in range(0, len(images), images_at_once):
                some = slice(first, first + images_at_once)
                scores[some, :, top:bottom, left:right] = self._run(pixels[some], *plans, backend)
        return scores

    def multiply_adds(self, height: int, width: int) -> int:
        total = 0
        for (top, bottom), (left, right) in product(self._spans(height), self._spans(width)):
            plans = self._plan(0, bottom - top).reads, self._plan(1, right - left).reads
            for step, rows, columns in zip(self.steps, *plans, strict=False):
                if isinstance(step, Convolve):
                    taps = int((rows.table != PADDING).sum() * (columns.table != PADDING).sum())
                    total += taps * step.channels * step.weight.shape[2]
        return total

    def _run(self, pixels: Tensor, rows: AxisPlan, columns: AxisPlan, backend: str) -> Tensor:
        atlases = {0: pixels}
        for i, step in enumerate(self.steps):
            inputs = [atlases[source] for source in step.inputs]
            atlases[i + 1] = step.run(inputs, rows.reads[i], columns.reads[i], backend)
            for source in step.inputs:
                if self._last_use[source] == i:
                    atlases.pop(source, None)
        return columns.reads[-1].gather(rows.reads[-1].gather(atlases[len(self.steps)], 2, 0), 3, 0)

    def _spans(self, size: int) -> list[tuple[int, int]]:
        """The first and the end window of each tile along a side."""
        windows = windows_along(size, self.window, self.stride)
        tiles = -(-windows // self._tile)
        return list(pairwise(windows * i // max(tiles, 1) for i in range(tiles + 1)))

    def _largest_atlas(self, rows: int, columns: int) -> int:
        plans = zip(
            self.steps, self._plan(0, rows).reads, self._plan(1, columns).reads, strict=False
        )
        return max(step.channels * down.size * across.size for step, down, across in plans)

    def _plan(self, axis: int, windows: int) -> AxisPlan:
        """One more read follows the steps': each window's own result."""
        if (axis, windows) not in self._plans:
            places, layouts = [pixel_places(windows, self.window, self.stride)], []
            for step in self.steps:
                sources = zip(step.inputs, step.taps, strict=True)
                layouts.append(lay_out([(places[source], taps[axis]) for source, taps in sources]))
                places.append(layouts[-1].places)
            layouts.append(replace(layouts[-1], reads=places[-1].T))
            reads = [Reads(layout, self.device) for layout in layouts]
            self._plans[axis, windows] = AxisPlan(reads, int(places[0][-1, -1]) + 1)
        return self._plans[axis, windows]
