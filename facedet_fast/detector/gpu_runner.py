"""A single-stage model on a GPU: images go in batches of one size, and the host decodes."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from facedet_fast import _core
from facedet_fast.detections import Detections
from facedet_fast.detector.head import Decoder
from facedet_fast.detector.model import SingleStageModel
from facedet_fast.detector.pyramid import Pyramid, pyramid_for
from facedet_fast.detector.workers import kernel_threads
from facedet_fast.graph import Level
from facedet_fast.graph.cpu import Precision
from facedet_fast.graph.folding import fold
from facedet_fast.graph.gpu import GpuNetwork, Workspace, split_outputs
from facedet_fast.images import ImageSource, is_tensor, load_pixels

# The most that a batch holds: 54 images of 640x480. A larger image goes alone, and nothing of its
# pass is kept.
BATCH_PIXELS = 1 << 24
# Shapes of batch whose launches or graphs are remembered. They share their memory.
KEPT_PASSES = 32


class Prepared(NamedTuple):
    """An image at the size of its first level."""

    pixels: np.ndarray | Tensor  # uint8: an array of RGB or RGBX, or [H,W,3] on the device
    pyramid: Pyramid
    width: int
    height: int
    threshold: float


class GpuRunner:
    """A `Runner` on the calling thread's stream. In Triton's interpreter, `device` is the CPU."""

    def __init__(
        self,
        model: SingleStageModel,
        tensors: Mapping[str, np.ndarray],
        precision: Precision,
        device: torch.device,
    ) -> None:
        self._on_gpu = device.type == "cuda"
        if self._on_gpu and device.index is None:  # each thread has its own current device
            device = torch.device("cuda", torch.cuda.current_device())
        self.precision = "float32" if precision == "float32" else "float16"
        self._model, self._device = model, device
        self._decoder = Decoder(model.outputs, model.calibration)
        self.network = GpuNetwork(
            fold(model.graph, tensors), getattr(torch, self.precision), device
        )
        self._workspace = Workspace(device)
        new_pass = partial(self.network.new_pass, workspace=self._workspace)
        self._kept_pass = lru_cache(KEPT_PASSES)(new_pass)
        self._lock = threading.Lock()  # while it is free, nothing on the device uses the workspace

    def start(
        self, image: ImageSource, bgr: bool, step_for: Callable[[int, int], float], threshold: float
    ) -> Prepared:
        """Do the host's share of the work."""
        pixels: np.ndarray | Tensor
        if is_tensor(image) and (image.dtype, image.device.type) == (
            torch.uint8,
            self._device.type,
        ):
            pixels = _rgb_view(image, bgr).to(self._device)
        else:
            pixels = load_pixels(image, bgr=bgr)
        height, width = pixels.shape[:2]
        step = step_for(height, width)
        pyramid = pyramid_for(self._model, height, width, step)
        # At a step of 1, `resample` still packs strided pixels faster than NumPy does.
        is_ready = step == 1 and (isinstance(pixels, Tensor) or pixels.flags.c_contiguous)
        if pyramid.levels and not is_ready:
            on_host = pixels.cpu().numpy() if isinstance(pixels, Tensor) else pixels
            pixels = _core.resample(on_host, pyramid.levels[0], kernel_threads())
        return Prepared(pixels, pyramid, width, height, threshold)

    def finish(self, started: Iterable[Prepared]) -> Iterator[Detections]:
        """Yield the faces in each image, in order. Only a batch's worth is held at a time."""
        for held in _handfuls(started):
            alike = defaultdict(list)
            for nth, image in enumerate(held):
                on_device = isinstance(image.pixels, Tensor)
                alike[image.pyramid.levels, image.pixels.shape, on_device].append(nth)
            found = {}
            for members in alike.values():
                heads = self.heads([held[nth] for nth in members])
                for row, nth in enumerate(members):
                    found[nth] = self._decode([head[row] for head in heads], held[nth])
            yield from (found[nth] for nth in range(len(held)))

    def heads(self, batch: Sequence[Prepared]) -> list[np.ndarray]:
        """Return [B,rows,columns,channels] by level and head, for images of one size and kind."""
        levels = batch[0].pyramid.levels
        if not levels:
            return []
        # Memory that was made in inference mode could not be written by a later call outside it.
        with torch.cuda.device(self._device if self._on_gpu else -1), torch.inference_mode(False):
            pixels = self._staged([image.pixels for image in batch])
            with self._lock:
                try:
                    heads = self._enqueue(pixels, levels)
                finally:
                    if self._on_gpu:
                        torch.cuda.current_stream().synchronize()
        return [head.numpy() for head in heads]

    def _decode(self, heads: list[np.ndarray], image: Prepared) -> Detections:
        _, pyramid, width, height, threshold = image
        found = self._decoder.native.decode(heads, pyramid.geometry, width, height, threshold)
        return self._decoder.detections(*found)

    def _staged(self, images: list) -> Tensor | list[Tensor]:
        if isinstance(images[0], Tensor):
            return images
        staged = self._pinned((len(images), *images[0].shape), torch.uint8)
        np.stack(images, out=staged.numpy())
        return staged

    def _enqueue(self, pixels: Tensor | list[Tensor], levels: tuple[Level, ...]) -> list[Tensor]:
        """Return the heads in host memory, where they arrive when the stream has finished."""
        if len(pixels) * levels[0].rows * levels[0].columns <= BATCH_PIXELS:
            workspace, forward = self._workspace, self._kept_pass(len(pixels), levels)
        else:
            workspace = Workspace(self._device)
            forward = self.network.new_pass(len(pixels), levels, workspace)
        if isinstance(pixels, list):
            torch.stack(pixels, out=forward.pixels)
        elif pixels.shape == forward.pixels.shape:
            forward.pixels.copy_(pixels, non_blocking=True)
        else:
            words = workspace.take("RGBX", pixels.shape, torch.uint8)
            forward.pixels.copy_(words.copy_(pixels, non_blocking=True)[..., :3])
        forward.run()
        flat = self._pinned(forward.flat.shape, torch.float32)
        return split_outputs(flat.copy_(forward.flat, non_blocking=True), forward.output_shapes)

    def _pinned(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """The call's own buffer. torch recycles it only when the copies that use it have ended."""
        return torch.empty(shape, dtype=dtype, device="cpu", pin_memory=self._on_gpu)


def _rgb_view(image: Tensor, bgr: bool) -> Tensor:
    """As `load_pixels`, on the tensor's own device."""
    load_pixels(torch.empty((), dtype=torch.uint8, device="cpu").expand(image.shape))  # its checks
    planes = (image if image.ndim == 3 else image[None])[:3].expand(3, -1, -1)
    return (planes.flip(0) if bgr else planes).permute(1, 2, 0)


def _handfuls(images: Iterable[Prepared]) -> Iterator[list[Prepared]]:
    """Cut the images into runs of at most BATCH_PIXELS, or of one image."""
    held: list[Prepared] = []
    total = 0
    for image in images:
        area = image.pixels.shape[0] * image.pixels.shape[1]
        if held and total + area > BATCH_PIXELS:
            yield held
            held, total = [], 0
        held.append(image)
        total += area
    if held:
        yield held
