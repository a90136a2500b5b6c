"""Until training has moved."""

from dataclasses import dataclass
from typing import Literal

from facedet_fast.graph import Grid as Grid

IMAGE = "image"
# The first layer reads RGB from 0 to 255 as (pixel - PIXEL_MEAN) / PIXEL_SCALE.
PIXEL_MEAN, PIXEL_SCALE = 128, 64
# A head gives a logit, the centre's offset in strides, and the logarithm of each side in
# BOX_STRIDES strides.
HEAD_CHANNELS = 5
BOX_STRIDES = 3
# The face heights that the head at each stride finds. They overlap, so that none falls between.
FACE_HEIGHTS = {8: (7.0, 36.0), 16: (24.0, 220.0)}

LayerKind = Literal["relu", "linear", "head", "pool"]  # in the order of csrc/problems.h


@dataclass(frozen=True)
class Layer:
    """A convolution with BatchNorm, plus `shortcut`, then ReLU; or what `kind` says instead.

    "linear" has no ReLU, "head" has only a bias, and "pool" takes the maximum. A shortcut at twice
    the layer's stride is enlarged by repeating its pixels.
    """

    name: str
    source: str
    channels: int
    kernel: int = 3
    stride: int = 1
    shortcut: str | None = None
    kind: LayerKind = "relu"

    @property
    def padding(self) -> int:
        return self.kernel // 2 if self.kernel % 2 else 0


def residual_block(name: str, source: str, channels: int) -> list[Layer]:
    """Return two 3x3 layers whose result is added to `source`."""
    return [
        Layer(f"{name}_inner", source, channels),
        Layer(name, f"{name}_inner", channels, shortcut=source),
    ]


def heads(stride8: str, stride16: str, stride32: str) -> list[Layer]:
    """Return the layers that pass context down from three stages, and score strides 16 and 8."""
    return [
        Layer("context32", stride32, 96, kernel=1),
        Layer("merged16", stride16, 96, kernel=1, shortcut="context32"),
        Layer("neck16", "merged16", 64),
        Layer("head16", "neck16", HEAD_CHANNELS, kernel=1, kind="head"),
        Layer("context16", "neck16", 32, kernel=1),
        Layer("merged8", stride8, 32, kernel=1, shortcut="context16"),
        Layer("neck8", "merged8", 32),
        Layer("head8", "neck8", HEAD_CHANNELS, kernel=1, kind="head"),
    ]


def default_layers() -> list[Layer]:
    """Dense 3x3 layers behind a stride-4 stem, in widths that fill the kernels' registers."""
    return [
        Layer("stem", IMAGE, 32, kernel=4, stride=4),
        Layer("down8", "stem", 48, stride=2),
        Layer("stage8", "down8", 48),
        Layer("down16", "stage8", 96, stride=2),
        *residual_block("stage16", "down16", 96),
        Layer("down32", "stage16", 128, stride=2),
        *residual_block("early32", "down32", 128),
        *residual_block("stage32", "early32", 128),
        *heads("stage8", "stage16", "stage32"),
    ]
