"""The boxes and layers that the profile, the benchmarks and the tests run on."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

BOX_LAYOUTS = ("clustered", "scattered", "thin", "mixed", "outlier")


def make_boxes(layout: str, count: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """float32 [N,4] boxes and [N] scores. The scene grows with N, so the density stays the same.

    clustered: 20 jittered boxes around each object, as a detector gives.
    scattered: sides of 16 to 64, few of which suppress one another.
    thin: 200 to 800 long and 2 to 8 wide, lying or standing.
    mixed: sides from 4 to 512, log-uniform.
    outlier: scattered, with one huge box very far away.
    """
    rng = np.random.default_rng(seed)
    side = 40 * np.sqrt(count)
    centres, sizes = rng.uniform(0, side, (count, 2)), rng.uniform(16, 64, (count, 2))
    if layout == "clustered":
        objects = rng.integers(0, max(count // 20, 1), count)
        sizes = sizes[objects] * 2
        centres = centres[objects] + rng.normal(0, 0.06, (count, 2)) * sizes
        sizes *= np.exp(rng.normal(0, 0.08, (count, 2)))
    elif layout == "thin":
        sizes = rng.permuted(sizes * [12.5, 0.125], axis=1)
    elif layout == "mixed":
        sizes = 2 ** (rng.uniform(2.5, 8.5, (count, 1)) + rng.uniform(-0.5, 0.5, (count, 2)))
    elif layout == "outlier":
        centres[count // 2], sizes[count // 2] = 1e8, 1e6
    boxes = np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=1)
    boxes += 512  # some peers refuse negative coordinates
    return boxes.astype(np.float32), rng.random(count, np.float32)


class Layer(NamedTuple):
    batch: int
    inputs: int
    outputs: int
    side: int
    kernel: int
    stride: int = 1
    groups: int = 1
    dilation: int = 1

    @property
    def padding(self) -> int:
        return self.kernel // 2 * self.dilation if self.kernel % 2 else 0

    @property
    def options(self) -> tuple[int, int, int, int]:
        """What follows the bias in `F.conv2d`."""
        return self.stride, self.padding, self.dilation, self.groups

    def tensors(
        self, memory_format: torch.memory_format = torch.contiguous_format
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The input, weight and bias."""
        noise = torch.Generator().manual_seed(0)
        image = torch.randn(self.batch, self.inputs, self.side, self.side, generator=noise)
        shape = self.outputs, self.inputs // self.groups, self.kernel, self.kernel
        weight = torch.randn(shape, generator=noise) / np.sqrt(np.prod(shape[1:]))
        bias = torch.randn(self.outputs, generator=noise)
        return image.to(memory_format=memory_format), weight.to(memory_format=memory_format), bias


LAYERS = {
    "resnet-stem": Layer(1, 3, 64, 224, 7, 2),
    "mobilenet-stem": Layer(1, 3, 32, 224, 3, 2),
    "convnext-stem": Layer(1, 3, 96, 224, 4, 4),
    "resnet-3x3-64": Layer(1, 64, 64, 56, 3),
    "resnet-3x3-128": Layer(1, 128, 128, 28, 3),
    "resnet-3x3-256": Layer(1, 256, 256, 14, 3),
    "resnet-3x3-512": Layer(1, 512, 512, 7, 3),
    "vgg-3x3-batch": Layer(4, 128, 128, 56, 3),
    "hrnet-3x3-18": Layer(1, 18, 18, 64, 3),
    "resnet-3x3-strided": Layer(1, 64, 128, 56, 3, 2),
    "deeplab-dilated": Layer(1, 128, 128, 33, 3, dilation=2),
    "resnet-1x1-expand": Layer(1, 64, 256, 56, 1),
    "resnet-1x1-reduce": Layer(1, 1024, 256, 14, 1),
    "resnet-1x1-strided": Layer(1, 256, 512, 56, 1, 2),
    "mobilenet-1x1-24": Layer(1, 24, 144, 56, 1),
    "shufflenet-1x1-116": Layer(1, 116, 116, 14, 1),
    "mobilenet-depthwise": Layer(1, 144, 144, 56, 3, groups=144),
    "mobilenet-depthwise-strided": Layer(1, 96, 96, 112, 3, 2, groups=96),
    "efficientnet-depthwise-5x5": Layer(1, 672, 672, 14, 5, groups=672),
    "resnext-grouped": Layer(1, 128, 128, 56, 3, groups=32),
    "regnet-grouped-24": Layer(1, 120, 120, 28, 3, groups=5),
    "demo-one-window": Layer(1, 3, 32, 32, 3, 2),
    "demo-256-windows": Layer(256, 32, 64, 16, 3, 2),
}
