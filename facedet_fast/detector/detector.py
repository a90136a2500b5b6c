"""`Detector`: from any image to the boxes of its faces."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, cast, get_args, overload

import numpy as np

from facedet_fast.detections import Detections
from facedet_fast.detector.cpu_runner import CpuRunner, Precision
from facedet_fast.detector.plan import Plan
from facedet_fast.detector.pyramid import SMALLEST_FACE
from facedet_fast.detector.weights import SINGLE_STAGE, WeightsSource, read_weights
from facedet_fast.detector.workers import kernel_threads, map_in_order
from facedet_fast.images import (
    MAX_PIXELS,
    ImageSource,
    is_tensor,
    load_pixels,
    read_repeated_pictures,
)
from facedet_fast.ops.runtime import get_instruction_set

if TYPE_CHECKING:
    import torch

    from facedet_fast.detector.gpu_runner import GpuRunner

# Chosen on the photographs held out from training: docs/model-card.md has the figures.
_THRESHOLD = 0.65
_WINDOW_THRESHOLD, _WINDOW_MIN_FACE = 0.5, 40


class Runner(Protocol):
    precision: str

    def detect(
        self, pixels: np.ndarray, step: float, threshold: float, threads: int
    ) -> tuple[np.ndarray, np.ndarray]: ...


class Detector:
    """Finds faces. One detector can serve many threads, be pickled, and on the CPU survive a fork.

    Args:
        weights: a file written by `facedet-fast train`, or "window" for the sliding-window model.
            By default, the shipped single-stage model.
        device: "cpu", "cuda" or "cuda:N". A GPU takes a list of images in batches.
        threshold: only faces that score above it are returned: by default 0.65, or 0.5 for a
            window model.
        min_face: the height in pixels of the smallest face to look for: by default 12, or 40 for a
            window model. Doubling it quarters the network's work.
        precision: "auto" is "int8" where the CPU has the instructions, "float16" on a GPU, and
            else "float32".
    """

    def __init__(
        self,
        weights: WeightsSource = None,
        *,
        device: str | torch.device = "cpu",
        threshold: float | None = None,
        min_face: float | None = None,
        precision: Precision = "auto",
    ) -> None:
        if threshold is not None and not 0 <= threshold <= 1:
            raise ValueError(f"threshold must be between 0 and 1, got {threshold}")
        if precision not in get_args(Precision):
            raise ValueError(f"precision must be one of {get_args(Precision)}, got {precision!r}")
        self._weights = read_weights(weights)
        # The height to which the first level brings a face of `min_face`.
        self._native_face, default_min_face = SMALLEST_FACE, SMALLEST_FACE
        default_threshold = _THRESHOLD
        if self._weights.architecture != SINGLE_STAGE:
            from facedet_fast.windows.networks import FACE_HEIGHT

            self._native_face, default_min_face = FACE_HEIGHT, _WINDOW_MIN_FACE
            default_threshold = _WINDOW_THRESHOLD
        lowest = self._native_face // 2
        if min_face is not None and not lowest <= min_face < math.inf:
            raise ValueError(f"min_face must be at least {lowest} pixels, got {min_face}")
        self.device = str(device)
        self.threshold = default_threshold if threshold is None else threshold
        self.min_face = default_min_face if min_face is None else min_face
        self._precision = precision
        on_cpu = self.device.partition(":")[0] == "cpu"
        self._batches = self._weights.architecture == SINGLE_STAGE and not on_cpu
        self._runners: dict[str, Runner | GpuRunner] = {}
        self._runner()  # so that faulty weights are reported here

    @property
    def precision(self) -> str:
        """The arithmetic in use."""
        return self._runner().precision

    @overload
    def __call__(self, image: ImageSource, *, bgr: bool = False) -> Detections: ...
    @overload
    def __call__(
        self, image: list[Any] | tuple[Any, ...], *, bgr: bool = False
    ) -> list[Detections]: ...
    def __call__(self, image: Any, *, bgr: bool = False) -> Detections | list[Detections]:
        """Return the faces in `image`, or in each of a list of images, best first.

        An image is a path, encoded bytes, a PIL image, an RGB or grey array (HWC) or a tensor
        (CHW), of uint8, uint16 or floats in [0, 1]. Pass `bgr=True` for OpenCV's frames.

        Boxes are xyxy in the upright image's pixels. Boxes and scores are NumPy arrays, except
        that a tensor gives tensors on its own device.
        """
        if isinstance(image, list | tuple):
            return self._detect_all(image, bgr)
        return self._detect_all([image], bgr)[0] if self._batches else self._detect(image, bgr)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_runners": {}}  # they are packed for this machine

    def _detect_all(self, images: Sequence[ImageSource], bgr: bool) -> list[Detections]:
        read_repeated_pictures(images)
        # A worker thread would read a CUDA tensor on its own stream, perhaps before it is written.
        each = map if any(is_tensor(one) and one.is_cuda for one in images) else map_in_order
        if not self._batches:
            return list(each(lambda one: self._detect(one, bgr), images))
        runner = cast("GpuRunner", self._runner())
        prepared = each(lambda one: runner.prepare(one, bgr, self._step_for), images)
        return list(map(_as_kind_of, images, runner.detect_all(prepared, self.threshold)))

    def _detect(self, image: ImageSource, bgr: bool) -> Detections:
        pixels = load_pixels(image, bgr=bgr)
        step = self._step_for(pixels.shape[0], pixels.shape[1])
        runner = cast("Runner", self._runner())
        return _as_kind_of(image, runner.detect(pixels, step, self.threshold, kernel_threads()))

    def _step_for(self, height: int, width: int) -> float:
        step = self.min_face / self._native_face
        if height * width > MAX_PIXELS * step**2:
            raise ValueError(
                f"min_face={self.min_face} would enlarge this {width}x{height} image past the "
                f"limit of {MAX_PIXELS:,} pixels"
            )
        return step

    def _runner(self) -> Runner | GpuRunner:
        instruction_set = get_instruction_set()
        if instruction_set not in self._runners:
            self._runners[instruction_set] = self._new_runner()
        return self._runners[instruction_set]

    def _new_runner(self) -> Runner | GpuRunner:
        weights = self._weights
        if weights.architecture == SINGLE_STAGE and not self._batches:
            return CpuRunner(Plan.of_weights(weights), self._precision)
        if self._precision == "int8":
            raise ValueError('precision="int8" needs the single-stage model on the CPU')
        from facedet_fast.detector.devices import checked_device

        device = checked_device(self.device)
        if self._batches:
            from facedet_fast.ops.backends.gpu import check_triton

            check_triton()
            from facedet_fast.detector.gpu_runner import GpuRunner

            return GpuRunner(Plan.of_weights(weights), self._precision, device)
        from facedet_fast.detector.networks import load_network
        from facedet_fast.windows.runner import WindowRunner

        return WindowRunner(load_network(weights), device)


def _as_kind_of(image: ImageSource, found: tuple[np.ndarray, np.ndarray]) -> Detections:
    if not is_tensor(image):
        return Detections(*found)
    import torch

    return Detections(*(torch.from_numpy(array).to(image.device) for array in found))
