"""A window classifier evaluated over whole images, computing what windows share only once."""

import copy
import threading
from typing import Any

import torch
from torch import Tensor, nn

from facedet_fast.ops.arrays import ArrayT, as_kind_of, as_tensor
from facedet_fast.ops.backends import Backend, choose_backend
from facedet_fast.ops.checks import check_arrays, check_floats, integer
from facedet_fast.windows.program import Program
from facedet_fast.windows.tracing import trace

_CPU = torch.device("cpu")
_TRACING = threading.Lock()  # torch.fx patches nn.Module while it traces


class SharedFeatures:
    """What `share_features` returns. It can be pickled, and called from many threads."""

    def __init__(self, classifier: nn.Module, window: int, stride: int, backend: Backend) -> None:
        if not isinstance(classifier, nn.Module):
            raise TypeError(f"classifier must be an nn.Module, got {type(classifier).__name__}")
        self.window, self.stride = integer("window", window, 1), integer("stride", stride, 1)
        self._backend = backend
        self._classifier = copy.deepcopy(classifier).eval().requires_grad_(False).to(_CPU)
        wide = any(weight.dtype == torch.float64 for weight in self._classifier.parameters())
        self._dtype = torch.float64 if wide else torch.float32
        self._classifier.to(self._dtype)
        self._programs: dict[tuple[int, torch.device], Program] = {}
        self._channels = self._input_channels()
        self._verify()
        self.gives_probabilities = self._program(self._channels, _CPU).gives_probabilities

    def __call__(self, images: ArrayT) -> ArrayT:
        """[B,C,H,W] to [B,outputs,rows,cols]: the classifier's output for each window."""
        check_arrays(images=images)
        check_floats(images=images)
        if images.ndim != 4:
            raise ValueError(f"images must have shape [B,C,H,W], got {list(images.shape)}")
        pixels = as_tensor(images).detach().to(self._dtype)
        backend = choose_backend("share_features", pixels, self._backend)
        return as_kind_of(images, self._program(pixels.shape[1], pixels.device)(pixels, backend))

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedFeatures, (self._classifier, self.window, self.stride, self._backend)

    def multiply_adds(self, height: int, width: int) -> int:
        """Those of the convolutions and linear layers for one image, less the taps on padding."""
        return self._program(self._channels, _CPU).multiply_adds(height, width)

    def _program(self, channels: int, device: torch.device) -> Program:
        if (channels, device) not in self._programs:
            if error := self._rejection(channels):
                raise ValueError(f"images has {channels} channels: {error}") from error
            classifier = copy.deepcopy(self._classifier).to(device)
            with _TRACING, torch.autocast(device.type, enabled=False):
                steps = trace(classifier, self._blank(channels).to(device))
            self._programs[channels, device] = Program(steps, self.window, self.stride, device)
        return self._programs[channels, device]

    def _blank(self, channels: int) -> Tensor:
        return torch.zeros(channels, self.window, self.window, dtype=self._dtype, device=_CPU)

    def _rejection(self, channels: int) -> RuntimeError | None:
        try:
            self._classifier(self._blank(channels).repeat(2, 1, 1, 1))
        except RuntimeError as error:
            return error
        return None

    def _input_channels(self) -> int:
        layers = [m for m in self._classifier.modules() if isinstance(m, nn.Conv2d)]
        guesses = [*(layer.in_channels for layer in layers), 3, 1, 2, 4]
        for channels in guesses:
            if self._rejection(channels) is None:
                return channels
        raise ValueError(
            f"the classifier does not run on windows of {self.window}x{self.window}: "
            f"{self._rejection(guesses[0])}"
        )

    def _verify(self) -> None:
        """A trace misses some of what Python can do, such as hooks and `+=` on an alias."""
        noise = torch.Generator().manual_seed(0)
        window = self._blank(self._channels)[None].uniform_(generator=noise)
        program = self._program(self._channels, _CPU)
        with torch.autocast("cpu", enabled=False):
            scores = program(window, "cpu").flatten()
            expected = self._classifier(window.repeat(2, 1, 1, 1))[0].flatten().to(self._dtype)
        slack = 1e-3 * float(expected.nan_to_num(0, 0, 0).abs().max()) + 1e-5
        if scores.shape != expected.shape or not scores.allclose(
            expected, 0, slack, equal_nan=True
        ):
            raise ValueError("the classifier does something that its torch.fx trace does not show")


def share_features(
    classifier: nn.Module, window: int = 32, stride: int = 4, *, backend: Backend = None
) -> SharedFeatures:
    """Turn a classifier of square windows into one pass over the image, with the same scores.

    Padded networks are shared exactly too, and `stride` need not be a multiple of the network's.
    The result holds a copy of the classifier as it is now, in eval mode, and has no gradients.

    Raises:
        ValueError: naming a layer that cannot be shared exactly.
    """
    return SharedFeatures(classifier, window, stride, backend)
