"""A single-stage model on a GPU: images go in batches of one size, from bytes to faces."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from facedet_fast import _core
from facedet_fast.detections import Detections
from facedet_fast.detector.devices import as_tensors
from facedet_fast.detector.gpu_decoder import GpuDecoder
from facedet_fast.detector.gpu_refiner import GpuRefiner
from facedet_fast.detector.head import Decoder
from facedet_fast.detector.model import SingleStageModel
from facedet_fast.detector.pyramid import pyramid_for
from facedet_fast.detector.workers import BATCH_PIXELS, handfuls, kernel_threads
from facedet_fast.graph import Level
from facedet_fast.graph.cpu import Precision
from facedet_fast.graph.folding import fold
from facedet_fast.graph.gpu import GpuNetwork, Pass, Workspace
from facedet_fast.images import ImageSource, is_tensor, load_pixels
from facedet_fast.kernels.graph import CudaGraphRunner, side_by_side
from facedet_fast.kernels.pixels import Pixels

# Shapes of batch whose launches or graphs are remembered. They share their memory.
KEPT_PASSES = 32


class Kind(NamedTuple):
    """What the images of a batch have in common."""

    shape: tuple[int, ...]  # of their bytes: [C,H,W] if planar, and else [H,W,C]
    planar: bool
    bgr: bool
    on_host: bool
    step: float
    threshold: float

    @property
    def sides(self) -> tuple[int, ...]:
        return self.shape[1:] if self.planar else self.shape[:2]

    @property
    def area(self) -> float:
        """The pixels of the image or of its first level, whichever is larger."""
        height, width = self.sides
        return height * width / min(self.step, 1) ** 2


Prepared = tuple[Kind, np.ndarray | Tensor]


class GpuRunner:
    """A `Runner` on the calling thread's stream. In Triton's interpreter, `device` is the CPU."""

    def __init__(
        self,
        model: SingleStageModel,
        tensors: Mapping[str, np.ndarray],
        precision: Precision,
        device: torch.device,
    ) -> None:
        if device.type == "cuda" and device.index is None:  # each thread has its own current one
            device = torch.device("cuda", torch.cuda.current_device())
        self.precision = "float32" if precision == "float32" else "float16"
        self._model, self._device, self._type = model, device, device.type
        dtype = getattr(torch, self.precision)
        self.network = GpuNetwork(fold(model.graph, tensors), dtype, device)
        refiner = None
        if model.refiner:
            refiner = GpuRefiner(model.refiner, model.outputs, tensors, dtype, device)
        self._new_pipeline = partial(_new_pipeline, model, self.network, refiner=refiner)
        self._kept_pipeline = lru_cache(KEPT_PASSES)(partial(self._new_pipeline, Workspace(device)))
        self._lock = threading.Lock()  # while it is free, nothing on the device uses the workspace

    def start(
        self, image: ImageSource, bgr: bool, step_for: Callable[[int, int], float], threshold: float
    ) -> Prepared:
        """Find the image's bytes, and move none that can go as they lie."""
        pixels: np.ndarray | Tensor
        if is_tensor(image) and image.dtype == torch.uint8 and image.device.type == self._type:
            height, width = _checked_sides(image.shape)
            pixels, planar = _as_stored(image.to(self._device))
            on_host = False
        else:
            pixels, bgr = _dense(load_pixels(image, bgr=bgr))
            (height, width, _), planar, on_host = pixels.shape, False, True
        return Kind(pixels.shape, planar, bgr, on_host, step_for(height, width), threshold), pixels

    def finish(self, started: Iterable[Prepared]) -> Iterator[Detections]:
        """Yield the faces in each image, in order. Only a batch's worth is held at a time."""
        for held in handfuls(started, lambda image: image[0].area, BATCH_PIXELS):
            alike = defaultdict(list)
            for nth, (kind, _) in enumerate(held):
                alike[kind].append(nth)
            found: dict[int, Detections] = {}
            for kind, members in alike.items():
                faces = _by_image(*self._search(kind, [held[nth][1] for nth in members]))
                found.update(zip(members, faces, strict=True))
            yield from map(found.__getitem__, range(len(held)))

    def search_tensors(
        self,
        images: Sequence[Any],
        bgr: bool,
        step_for: Callable[[int, int], float],
        threshold: float,
    ) -> list[Detections]:
        """Return the faces, as tensors, in uint8 tensors of one layout on this device; or else [].

        For such a list, `start` and `finish` would take about as long as the GPU does.
        """
        if not images or not all(isinstance(one, Tensor) for one in images):
            return []
        layouts = {(one.dtype, one.device, one.shape, one.stride()) for one in images}
        if len(layouts) > 1 or layouts.pop()[:2] != (torch.uint8, self._device):
            return []
        kind, first = self.start(images[0], bgr, step_for, threshold)
        stored = images if first is images[0] else [_as_stored(one)[0] for one in images]
        size, found = max(int(BATCH_PIXELS // kind.area), 1), []
        for start in range(0, len(stored), size):
            faces, counts = self._search(kind, stored[start : start + size])
            found += _by_image(as_tensors(faces, self._device), counts)
        return found

    def _search(self, kind: Kind, images: Sequence[Any]) -> tuple[Detections, list[int]]:
        if not pyramid_for(self._model, *kind.sides, kind.step).levels:
            decoder = Decoder(self._model.outputs, self._model.calibration)
            return decoder.detections(*decoder.native.decode([], [], 0, 0, 1)), [0] * len(images)
        with self._lock:
            if kind.area <= BATCH_PIXELS:
                return self._kept_pipeline(kind, len(images))(images)
            # Nothing of so large a pass is kept.
            return self._new_pipeline(Workspace(self._device), kind, len(images))(images)


class Pipeline:
    """From a batch of `count` images to their faces, on fixed memory."""

    def __init__(
        self,
        model: SingleStageModel,
        network: GpuNetwork,
        workspace: Workspace,
        kind: Kind,
        count: int,
        refiner: GpuRefiner | None = None,
    ) -> None:
        self._device, (height, width) = workspace.device, kind.sides
        self._bytes = workspace.take("bytes", (count, *kind.shape), torch.uint8)
        self._targets = self._bytes.unbind()
        self._staged: Sequence[Tensor] = ()
        if kind.on_host:
            self._staged = workspace.take("staged", self._bytes.shape, torch.uint8, True).unbind()
        planes = self._bytes if kind.planar else self._bytes.permute(0, 3, 1, 2)
        pixels = Pixels(planes[:, :3].expand(-1, 3, -1, -1), kind.bgr)
        levels, geometry = pyramid_for(model, height, width, kind.step)
        self.forward = network.new_pass(pixels, levels, workspace)
        self._refine = None
        if refiner:
            cut, size = refiner.cut_from(pixels), (width, height)
            self._refine = partial(refiner, cut, size=size, threshold=kind.threshold)
        self._decoder = GpuDecoder(
            *(model, self.forward.flat, self.forward.outputs, geometry),
            *((width, height), model.candidate_threshold(kind.threshold), workspace),
        )
        self.run = CudaGraphRunner(partial(_launch_all, self.forward, self._decoder), self._device)

    def __call__(self, images: Sequence[Any]) -> tuple[Detections, list[int]]:
        """As `GpuDecoder.read`."""
        try:
            if self._staged:
                self._upload(images)
            elif len(images) == 1:
                self._targets[0].copy_(images[0])
            else:
                torch.stack(tuple(images), out=self._bytes)
            self.run()
        finally:
            if self._device.type == "cuda":
                torch.cuda.current_stream(self._device).synchronize()
        found = self._decoder.read()
        return self._refine(*found) if self._refine else found

    def _upload(self, images: Sequence[np.ndarray]) -> None:
        """One image crosses while the next is copied to pinned memory."""
        for image, staged, target in zip(images, self._staged, self._targets, strict=True):
            if image.flags.writeable:  # torch copies with all its threads, but takes no other array
                staged.copy_(torch.from_numpy(image))
            else:
                np.copyto(staged.numpy(), image)
            target.copy_(staged, non_blocking=True)


def _new_pipeline(*arguments: Any, **options: Any) -> Pipeline:
    # Memory that was made in inference mode could not be written by a later call outside it.
    with torch.inference_mode(False):
        return Pipeline(*arguments, **options)


def _launch_all(forward: Pass, decoder: GpuDecoder) -> None:
    side_by_side(forward.run, decoder.clear)
    decoder.launch()


@lru_cache(maxsize=256)
def _checked_sides(shape: torch.Size) -> tuple[int, ...]:
    """The height and width of a tensor of bytes, after the checks of `load_pixels`."""
    return load_pixels(torch.empty((), dtype=torch.uint8, device="cpu").expand(shape)).shape[:2]


def _as_stored(image: Tensor) -> tuple[Tensor, bool]:
    """Return [C,H,W] and True if that is contiguous, and else [H,W,C], as frames often are."""
    planes = image if image.ndim == 3 else image[None]
    return (planes, True) if planes.is_contiguous() else (planes.permute(1, 2, 0), False)


def _by_image(faces: Detections, counts: list[int]) -> list[Detections]:
    if len(counts) == 1:
        return [faces]
    arrays = [array for array in vars(faces).values() if array is not None]
    if isinstance(faces.boxes, Tensor):
        return list(map(Detections, *[array.split_with_sizes(counts) for array in arrays]))
    spans = pairwise(accumulate(counts, initial=0))
    return [Detections(*[array[start:end] for array in arrays]) for start, end in spans]


def _dense(pixels: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return RGB [H,W,3] as a contiguous array, and whether that is in BGR order."""
    if pixels.flags.c_contiguous:
        return pixels, False
    if pixels[..., ::-1].flags.c_contiguous:
        return pixels[..., ::-1], True
    # At a step of 1, `resample` packs strided pixels faster than NumPy does. It gives RGBX.
    height, width, _ = pixels.shape
    return _core.resample(pixels, Level(height, width, 1), kernel_threads()), False
