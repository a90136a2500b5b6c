"""`Detector`: from any image to the boxes of its faces."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, get_args, overload

import numpy as np
from PIL import Image

from facedet_fast.detections import Detections
from facedet_fast.detector.cpu_runner import CpuRunner
from facedet_fast.detector.model import SingleStageModel, WindowModel
from facedet_fast.detector.views import QUARTER_TURNS, SPEAKER_SHARE, at_full_size, merge_turns
from facedet_fast.detector.weights import Weights, WeightsSource, model_of, read_weights
from facedet_fast.detector.workers import UntilError, map_in_order, map_while_reading
from facedet_fast.graph.cpu import Precision, sum_bits_for
from facedet_fast.images import MAX_PIXELS, ImageSource, is_tensor, load_pixels
from facedet_fast.images.opening import is_encoded
from facedet_fast.images.reducing import Placement, Reduced, load_reduced
from facedet_fast.images.snapshots import snapshot, unshared
from facedet_fast.ops.runtime import get_instruction_set

if TYPE_CHECKING:
    import torch

Orientations = Literal["upright", "any"]


class Runner[Started](Protocol):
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


class _Search(NamedTuple):
    """How to make one image's faces from those of its views."""

    turned_size: tuple[int, int] | None  # the width and height of what was turned four ways
    placement: Placement | None  # if its decoder reduced it
    device: torch.device | None  # if it is a tensor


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
        orientations: "any" also finds sideways and upside-down faces, in four times the time.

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
        orientations: Orientations = "upright",
    ) -> None:
        if threshold is not None and not 0 <= threshold <= 1:
            raise ValueError(f"threshold must be between 0 and 1, got {threshold}")
        if precision not in get_args(Precision):
            raise ValueError(f"precision must be one of {get_args(Precision)}, got {precision!r}")
        if orientations not in get_args(Orientations):
            raise ValueError(f'orientations must be "upright" or "any", got {orientations!r}')
        self._weights = read_weights(weights)
        self._model = model_of(self._weights)
        lowest = self._model.smallest_face // 2
        if min_face is not None and not lowest <= min_face < math.inf:
            raise ValueError(f"min_face must be at least {lowest} pixels, got {min_face}")
        self.device = str(device)
        self.threshold = self._model.threshold if threshold is None else threshold
        self.min_face = self._model.min_face if min_face is None else min_face
        self.orientations = orientations
        self._precision = precision
        self._runners: dict[str, Runner] = {}
        self._runner()  # so that faulty weights are reported here

    @property
    def precision(self) -> str:
        """The arithmetic in use."""
        return self._runner().precision

    @property
    def reduction(self) -> float:
        """The factor by which an image is shrunk before it is searched."""
        return self.min_face / self._model.smallest_face

    @overload
    def __call__(self, image: ImageSource | Reduced, *, bgr: bool = False) -> Detections: ...
    @overload
    def __call__(
        self, image: list[Any] | tuple[Any, ...], *, bgr: bool = False
    ) -> list[Detections]: ...
    def __call__(self, image: Any, *, bgr: bool = False) -> Detections | list[Detections]:
        """Return the faces in `image`, or in each of a list of images, best first.

        Args:
            image: a path, encoded bytes, an open file, a PIL image, an RGB or grey array (HWC) or a
                tensor (CHW), of uint8, uint16 or floats in [0, 1].
            bgr: whether arrays and tensors have OpenCV's order of channels.

        Returns:
            Boxes, scores and landmarks in the upright image's pixels. They are NumPy arrays, except
            that a tensor gives tensors on its own device.

        Raises:
            OSError, TypeError, ValueError: an image cannot be read, or is too large.
        """
        runner, is_list = self._runner(), isinstance(image, (list, tuple))
        if self.orientations == "upright" and hasattr(runner, "search_tensors"):
            step_for = partial(self._checked_step, self.reduction)
            images = image if is_list else [image]
            if found := runner.search_tensors(images, bgr, step_for, self.threshold):
                return found if is_list else found[0]
        if is_list:
            return self._detect_all(runner, image, bgr)
        views, search = self._start(runner, bgr, image)
        return self._faces_of(list(runner.finish(views)), search)

    def stream(
        self, images: Iterable[ImageSource], *, bgr: bool = False
    ) -> Generator[Detections, None, None]:
        """Yield the faces in each of `images` in turn, however many there are.

        Your thread reads a few images ahead while others search them. Each image is copied before
        the next is read, so the source may reuse a buffer or a file.

        Args:
            images: any iterable of what a call takes.
            bgr: as for a call.

        Raises:
            TypeError: at once, if `images` is one image or is not iterable.
            Exception: that of an image or of `images` itself, after the faces of all earlier ones.

        Example:
            >>> frames = (np.zeros((480, 640, 3), np.uint8) for _ in range(3))
            >>> [len(faces) for faces in Detector().stream(frames)]
            [0, 0, 0]
        """
        is_one_array = getattr(images, "ndim", 0) in (2, 3)  # more is a batch, and less holds paths
        if is_one_array or is_encoded(images) or isinstance(images, Image.Image):
            raise TypeError(
                f"images must be an iterable of images, got one {type(images).__name__}"
            )
        return self._stream(iter(images), bgr)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_runners": {}}  # they are packed for this machine

    def _detect_all(
        self, runner: Runner, images: Sequence[ImageSource], bgr: bool
    ) -> list[Detections]:
        is_batched = self.device.startswith("cuda") and self.orientations == "upright"
        no_work = is_batched and all(map(_is_dense_bytes, images))
        each = map if no_work or any(map(_is_on_gpu, images)) else map_in_order
        return list(self._finish(runner, each(partial(self._start, runner, bgr), unshared(images))))

    def _stream(
        self, images: Iterator[ImageSource], bgr: bool
    ) -> Generator[Detections, None, None]:
        runner = self._runner()

        def task_for(image: ImageSource) -> Callable[[], tuple[list[Any], _Search]]:
            task = partial(self._start, runner, bgr, snapshot(image, bgr))
            if not _is_on_gpu(image):
                return task
            started = task()
            return lambda: started

        with closing(map_while_reading(lambda task: task(), map(task_for, images))) as started:
            sound = UntilError(started)  # a runner that batches would drop the images that it holds
            yield from self._finish(runner, sound)
            sound.raise_error()

    def _start(
        self, runner: Runner, bgr: bool, image: ImageSource | Reduced
    ) -> tuple[list[Any], _Search]:
        """Start `runner` on each view of `image`."""
        device = image.device if is_tensor(image) else None
        placement, step = None, self.reduction
        if step >= 2 and not bgr and is_encoded(image):
            image = load_reduced(image, step)
        if isinstance(image, Reduced):
            placement = image.placement if image.placement.factor > 1 else None
            step /= image.placement.factor
            image = image.pixels
        step_for = partial(self._checked_step, step)
        if self.orientations == "upright":
            started = runner.start(image, bgr, step_for, self.threshold)
            return [started], _Search(None, placement, device)
        pixels, threshold = load_pixels(image, bgr=bgr), SPEAKER_SHARE * self.threshold
        views = [
            runner.start(np.rot90(pixels, n), False, step_for, threshold) for n in QUARTER_TURNS
        ]
        return views, _Search((pixels.shape[1], pixels.shape[0]), placement, device)

    def _finish(
        self, runner: Runner, started: Iterable[tuple[list[Any], _Search]]
    ) -> Iterator[Detections]:
        searches: deque[tuple[int, _Search]] = deque()

        def all_views() -> Iterator[Any]:
            for views, search in started:
                searches.append((len(views), search))
                yield from views

        found = iter(runner.finish(all_views()))
        for first in found:
            count, search = searches.popleft()
            yield self._faces_of([first, *islice(found, count - 1)], search)

    def _faces_of(self, views: list[Detections], search: _Search) -> Detections:
        size, placement, device = search
        faces = views[0] if size is None else merge_turns(views, *size, self.threshold)
        faces = faces if placement is None else at_full_size(faces, placement)
        if device is None:
            return faces
        from facedet_fast.detector.devices import as_tensors

        return as_tensors(faces, device)

    def _checked_step(self, step: float, height: int, width: int) -> float:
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


def _is_on_gpu(image: ImageSource) -> bool:
    """A worker thread would read a CUDA tensor on its own stream, perhaps before it is written."""
    return is_tensor(image) and image.is_cuda


def _is_dense_bytes(image: ImageSource) -> bool:
    """A GPU takes such an array as it lies, so to start threads for it would only cost time."""
    return isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.flags.c_contiguous
