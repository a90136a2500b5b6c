"""A window classifier evaluated over whole images, computing what windows share only once."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from facedet_fast.capture.copying import frozen_copy
from facedet_fast.capture.tracing import capture
from facedet_fast.ops.arrays import ArrayT, as_kind_of, as_tensor
from facedet_fast.ops.backends import Backend, choose_backend
from facedet_fast.ops.checks import check_arrays, check_floats, integer
from facedet_fast.ops.storage import is_readable
from facedet_fast.windows.program import Program
from facedet_fast.windows.tracing import translate

_CPU = torch.device("cpu")
# The (lowest, highest) pixels of the windows on which a trace is checked.
_INPUT_RANGES = (0, 1), (-3, 3), (0, 255), (-255, 255), (0, 65535)


class SharedFeatures:
    """What `share_features` returns. It can be pickled, and called from many threads.

    Attributes:
        window, stride: as given to `share_features`.
        gives_probabilities: whether the classifier ends in a sigmoid or a softmax.

    Example:
        >>> shared = SharedFeatures(nn.Conv2d(1, 1, 8), 8, 4, None)
        >>> shared.multiply_adds(16, 16)  # 9 windows of 64 pixels
        576
    """

    @torch.inference_mode(False)  # its tensors would not show in-place writes
    def __init__(self, classifier: nn.Module, window: int, stride: int, backend: Backend) -> None:
        if not isinstance(classifier, nn.Module):
            raise TypeError(f"classifier must be an nn.Module, got {type(classifier).__name__}")
        self.window, self.stride = integer("window", window, 1), integer("stride", stride, 1)
        self._backend = backend
        self._classifier = frozen_copy(classifier).to(_CPU)
        wide = any(weight.dtype == torch.float64 for weight in self._classifier.parameters())
        self._dtype = torch.float64 if wide else torch.float32
        self._classifier.to(self._dtype)
        self._programs: dict[tuple[int, torch.device], Program] = {}
        self._channels = self._input_channels()
        self._verify()
        self.gives_probabilities = self._program(self._channels, _CPU).gives_probabilities

    def __call__(self, images: ArrayT) -> ArrayT:
        """The classifier's output for each window.

        Args:
            images: float [B,C,H,W], as a tensor or a NumPy array.

        Returns:
            [B,outputs,rows,cols], of the same kind. It is empty if no window fits.

        Raises:
            TypeError: for anything but a dense array of floats.
            ValueError: for another shape, or channels that the classifier does not take.
        """
        check_arrays(images=images)
        check_floats(images=images)
        if images.ndim != 4:
            raise ValueError(f"images must have shape [B,C,H,W], got {list(images.shape)}")
        pixels = as_tensor(images).detach().to(self._dtype)
        backend = choose_backend("share_features", pixels, self._backend)
        if not is_readable(pixels):
            pixels = pixels.clone()  # gives a ZeroTensor or a negative view memory of its own
            if not is_readable(pixels):
                raise ValueError("images must be a plain tensor, outside vmap and other transforms")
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
            with torch.inference_mode(False), torch.autocast(device.type, enabled=False):
                self._programs[channels, device] = self._new_program(channels, device)
        return self._programs[channels, device]

    def _new_program(self, channels: int, device: torch.device) -> Program:
        classifier = self._classifier
        if device != _CPU:
            classifier = copy.deepcopy(classifier).to(device)
        captured = capture(classifier)
        steps = translate(captured, self._blank(channels).to(device))
        if device == _CPU:  # a GPU's kernels need not repeat their results exactly
            windows = [low + (high - low) * self._noise(channels) for low, high in _INPUT_RANGES]
            captured.check(torch.stack(windows))
        return Program(steps, self.window, self.stride, device)

    def _noise(self, channels: int) -> Tensor:
        return self._blank(channels).uniform_(generator=torch.Generator().manual_seed(0))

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
        """Compare the steps with the classifier, in case a layer has an option that they lack."""
        window = self._noise(self._channels)[None]
        program = self._program(self._channels, _CPU)
        with torch.autocast("cpu", enabled=False):
            scores = program(window, "cpu").flatten()
            expected = self._classifier(window.repeat(2, 1, 1, 1))[0].flatten().to(self._dtype)
        slack = 1e-3 * float(expected.nan_to_num(0, 0, 0).abs().max()) + 1e-5
        if scores.shape != expected.shape or not scores.allclose(
            expected, 0, slack, equal_nan=True
        ):
            raise ValueError("sharing its features would change the classifier's scores")


def share_features(
    classifier: nn.Module, window: int = 32, stride: int = 4, *, backend: Backend = None
) -> SharedFeatures:
    """Turn a classifier of square windows into one pass over the image, with the same scores.

    Args:
        classifier: maps [N,C,window,window] to N rows of outputs. Padded networks are shared
            exactly too.
        window: the side of a window, in pixels.
        stride: the step between windows. It need not be a multiple of the network's.
        backend: "cpu" or "triton". By default, that of the images' device.

    Returns:
        A function from [B,C,H,W] images to [B,outputs,rows,cols] scores. It holds a copy of the
        classifier as it is now, in eval mode, and has no gradients.

    Raises:
        ValueError: naming what cannot be shared exactly: a layer, a hook, a patched method or an
            in-place write.

    Example:
        >>> classifier = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(144, 1))
        >>> share_features(classifier, window=8, stride=4)(torch.rand(2, 3, 16, 20)).shape
        torch.Size([2, 1, 3, 4])
    """
    return SharedFeatures(classifier, window, stride, backend)
