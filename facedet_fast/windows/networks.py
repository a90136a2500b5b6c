"""The window classifiers, which take RGB in [0, 1]."""

from collections.abc import Callable

from torch import nn

WINDOW = 32
STRIDE = 4
# The face that a window is trained to find, in its pixels. The rest of the window is context.
FACE_WIDTH = 19
FACE_HEIGHT = 24


def window_network() -> nn.Sequential:
    """The detector's classifier: [B,3,32,32] -> [B,5], a face logit and four box offsets.

    No layer pads, so overlapping windows share every feature.
    """
    return nn.Sequential(
        *_block(3, 16, kernel_size=4, stride=2),  # 15x15
        *_block(16, 32, kernel_size=3, stride=2),  # 7x7
        *_block(32, 64, kernel_size=3),  # 5x5
        *_block(64, 64, kernel_size=3),  # 3x3
        *_block(64, 64, kernel_size=3),  # 1x1
        nn.Flatten(),
        nn.Linear(64, 5),
    )


def pooled_network() -> nn.Sequential:
    """A classifier with pooling, and the outputs of `window_network`."""
    return nn.Sequential(
        *_block(3, 16, kernel_size=3),  # 30x30
        nn.MaxPool2d(2),
        *_block(16, 32, kernel_size=4),  # 12x12
        nn.MaxPool2d(2),
        *_block(32, 64, kernel_size=5),  # 2x2
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, 5),
    )


def demo_network(padding: int = 1) -> nn.Sequential:
    """A small classifier, [B,3,32,32] -> [B,1], on which the 12,005 figure is measured."""
    return nn.Sequential(
        nn.Conv2d(3, 32, 3, stride=2, padding=padding),
        nn.ReLU(),
        nn.Conv2d(32, 64, 3, stride=2, padding=padding),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, 1),
    )


def _block(inputs: int, outputs: int, kernel_size: int, stride: int = 1) -> list[nn.Module]:
    return [
        nn.Conv2d(inputs, outputs, kernel_size, stride, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    ]


# By the names that weights files use. A changed network needs a new name.
WINDOW_NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "window32": window_network,
    "lab32": pooled_network,
}
