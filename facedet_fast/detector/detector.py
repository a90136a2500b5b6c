"""`Detector`: from any image to the boxes of its faces."""

from __future__ import annotations

import os
from typing import Any, overload

import torch
from PIL import Image
from torch import Tensor

from facedet_fast.detections import Detections
from facedet_fast.detector.images import MAX_PIXELS, ImageSource, is_tensor, load_image
from facedet_fast.detector.networks import FACE_HEIGHT, STRIDE, WINDOW
from facedet_fast.detector.octaves import bordered_tensor, octaves, to_picture_pixels
from facedet_fast.detector.voting import VOTER_THRESHOLD, vote
from facedet_fast.detector.weights import load_network
from facedet_fast.windows.detect import sliding_window_detect
from facedet_fast.windows.sharing import share_features

DEFAULT_THRESHOLD = 0.5
DEFAULT_MIN_FACE = 40
_LOWEST_MIN_FACE = FACE_HEIGHT // 2
_OCTAVE_SCALES = (1.0, 0.5 ** (1 / 3), 0.5 ** (2 / 3))


class Detector:
    """Finds faces. One detector can serve many threads, and can be pickled.

    Args:
        weights: a file written by `facedet-fast train`; by default, the shipped one.
        device: where the network runs.
        threshold: only faces that score above it are returned.
        min_face: the height in pixels of the smallest face to look for, 40 by default. Halving it
            takes four times as long.
    """

    def __init__(
        self,
        weights: str | os.PathLike[str] | None = None,
        *,
        device: str | torch.device = "cpu",
        threshold: float = DEFAULT_THRESHOLD,
        min_face: float | None = None,
    ) -> None:
        if not 0 <= threshold <= 1:
            raise ValueError(f"threshold must be between 0 and 1, got {threshold}")
        if min_face is not None and not min_face >= _LOWEST_MIN_FACE:
            raise ValueError(f"min_face must be at least {_LOWEST_MIN_FACE} pixels, got {min_face}")
        self.device = torch.device(device)
        if self.device.type == "cuda" and not torch.cuda.is_available():
            raise ValueError(f"device is {str(device)!r}, but torch finds no CUDA device")
        self.threshold = threshold
        self.min_face = DEFAULT_MIN_FACE if min_face is None else min_face
        self._shared = share_features(load_network(weights), WINDOW, STRIDE)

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
            return [self._detect(one, bgr) for one in image]
        return self._detect(image, bgr)

    def _detect(self, image: ImageSource, bgr: bool) -> Detections:
        picture = load_image(image, bgr=bgr)
        boxes, scores = vote(*self._scan(picture))
        boxes = boxes.clamp(min=0).minimum(boxes.new_tensor(picture.size * 2))
        kept = (scores > self.threshold) & (boxes[:, 2:] > boxes[:, :2]).all(dim=1)
        boxes, scores = boxes[kept], scores[kept]
        if is_tensor(image):
            return Detections(boxes.to(image.device), scores.to(image.device))
        return Detections(boxes.numpy(), scores.numpy())

    def _scan(self, picture: Image.Image) -> tuple[Tensor, Tensor]:
        """Return the box and score of every window that may vote, at every scale."""
        scale = FACE_HEIGHT / self.min_face
        if picture.width * picture.height * scale**2 > MAX_PIXELS:
            raise ValueError(
                f"min_face={self.min_face} would enlarge this {picture.width}x{picture.height} "
                f"image past the limit of {MAX_PIXELS:,} pixels"
            )
        boxes = [torch.empty(0, 4, dtype=torch.float32)]
        scores = [torch.empty(0, dtype=torch.float32)]
        for octave in octaves(picture, scale):
            found = sliding_window_detect(
                self._shared,
                bordered_tensor(octave).to(self.device),
                WINDOW,
                STRIDE,
                _OCTAVE_SCALES,
                VOTER_THRESHOLD,
                iou_threshold=1.0,
            )
            boxes.append(to_picture_pixels(found.boxes.cpu(), octave, picture))
            scores.append(found.scores.cpu())
        return torch.cat(boxes), torch.cat(scores)
