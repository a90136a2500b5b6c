"""`Detector`: from any image to the boxes of its faces."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, get_args, overload

from facedet_fast.detections import Detections
from facedet_fast.detector.cpu_runner import CpuRunner
from facedet_fast.detector.model import SingleStageModel, WindowModel
from facedet_fast.detector.weights import Weights, WeightsSource, model_of, read_weights
from facedet_fast.detector.workers import map_in_order
from facedet_fast.graph.cpu import Precision, sum_bits_for
from facedet_fast.images import MAX_PIXELS, ImageSource, is_tensor, read_repeated_pictures
from facedet_fast.ops.runtime import get_instruction_set

if TYPE_CHECKING:
    import torch

Started = TypeVar("Started")


class Runner(Protocol[Started]):
    """A model on a device. The work on an image is split, so that a GPU can take batches."""

    precision: str

    def start(
        self, image: ImageSource, bgr: bool, step_for: Callable[[int, int], float], threshold: float
    ) -> Started:
        """Do what can be done for one image alone, on any thread.

        The image is first reduced by `step_for` its height and width.
        """

    def finish(self, started: Iterable[Started]) -> Iterable[Detections]:
        """Give each image's faces as NumPy arrays, in order, on the caller's thread."""


class Detector:
    """Finds faces. One detector can serve many threads, be pickled, and on the CPU survive a fork.

    Args:
        weights: a file written by `facedet-fast train`, or "window" for the sliding-window model.
            By default, the shipped single-stage model.
        device: "cpu", "cuda" or "cuda:N". A GPU takes a list of images in batches.
        threshold: only faces that score above it are returned. By default, the weights' own.
        min_face: the height in pixels of the smallest face to look for. By default, the weights'
            own: 12, or 40 for a window model. Doubling it quarters the network's work.
        precision: "auto" is "int8" where the CPU has the instructions, "float16" on a GPU, and
            else "float32".

    Raises:
        FileNotFoundError: there is no such weights file.
        ValueError: the file is damaged or foreign, or a setting is out of range or cannot run here.

    Example:
        >>> import numpy as np
        >>> faces = Detector()(np.zeros((480, 640, 3), np.uint8))
        >>> faces.boxes.shape
        (0, 4)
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
        self._model = model_of(self._weights)
        lowest = self._model.smallest_face // 2
        if min_face is not None and not lowest <= min_face < math.inf:
            raise ValueError(f"min_face must be at least {lowest} pixels, got {min_face}")
        self.device = str(device)
        self.threshold = self._model.threshold if threshold is None else threshold
        self.min_face = self._model.min_face if min_face is None else min_face
        self._precision = precision
        self._runners: dict[str, Runner] = {}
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

        Args:
            image: a path, encoded bytes, a PIL image, an RGB or grey array (HWC) or a tensor (CHW),
                of uint8, uint16 or floats in [0, 1].
            bgr: whether arrays and tensors have OpenCV's order of channels.

        Returns:
            Boxes, scores and landmarks in the upright image's pixels. They are NumPy arrays, except
            that a tensor gives tensors on its own device.

        Raises:
            OSError, TypeError, ValueError: an image cannot be read, or is too large.
        """
        if isinstance(image, (list, tuple)):
            return self._detect_all(image, bgr)
        runner = self._runner()
        (faces,) = runner.finish([runner.start(image, bgr, self._step_for, self.threshold)])
        return _as_kind_of(image, faces)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_runners": {}}  # they are packed for this machine

    def _detect_all(self, images: Sequence[ImageSource], bgr: bool) -> list[Detections]:
        read_repeated_pictures(images)
        # A worker thread would read a CUDA tensor on its own stream, perhaps before it is written.
        each = map if any(is_tensor(one) and one.is_cuda for one in images) else map_in_order
        runner = self._runner()
        started = each(lambda one: runner.start(one, bgr, self._step_for, self.threshold), images)
        found = runner.finish(started)
        return [_as_kind_of(image, faces) for image, faces in zip(images, found, strict=True)]

    def _step_for(self, height: int, width: int) -> float:
        step = self.min_face / self._model.smallest_face
        if height * width > MAX_PIXELS * step * step:
            raise ValueError(
                f"min_face={self.min_face} would enlarge this {width}x{height} image past the "
                f"limit of {MAX_PIXELS:,} pixels"
            )
        return step

    def _runner(self) -> Runner:
        instruction_set = get_instruction_set()
        if instruction_set not in self._runners:
            runner = _new_runner(self._model, self._weights, self.device, self._precision)
            self._runners[instruction_set] = runner
        return self._runners[instruction_set]


def _new_runner(
    model: SingleStageModel | WindowModel, weights: Weights, device: str, precision: Precision
) -> Runner:
    """Only the runner that is chosen is imported: the others need torch, or Triton."""
    if isinstance(model, SingleStageModel) and device.partition(":")[0] == "cpu":
        sum_bits_for(model.graph, precision)  # a precision that cannot run is not the file's fault
        with weights.blamed():
            return CpuRunner(model, weights.tensors, precision)
    if precision == "int8":
        raise ValueError('precision="int8" needs the single-stage model on the CPU')
    from facedet_fast.detector.devices import checked_device

    torch_device = checked_device(device)
    if isinstance(model, WindowModel):
        from facedet_fast.detector.networks import load_network
        from facedet_fast.windows.runner import WindowRunner

        return WindowRunner(load_network(weights), model.even_support, torch_device)
    from facedet_fast.ops.backends.gpu import check_triton

    check_triton()
    from facedet_fast.detector.gpu_runner import GpuRunner

    with weights.blamed():
        return GpuRunner(model, weights.tensors, precision, torch_device)


def _as_kind_of(image: ImageSource, faces: Detections) -> Detections:
    if not is_tensor(image):
        return faces
    import torch

    arrays = {name: array for name, array in vars(faces).items() if array is not None}
    return Detections(**{name: torch.from_numpy(a).to(image.device) for name, a in arrays.items()})
