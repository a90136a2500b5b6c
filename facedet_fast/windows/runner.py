"""The sliding-window detector: a window classifier at every position and scale, then a vote."""

from collections.abc import Callable, Iterable

import torch
from PIL import Image
from torch import Tensor, nn

from facedet_fast.detections import Detections
from facedet_fast.images import ImageSource, load_pixels
from facedet_fast.windows.detect import sliding_window_detect
from facedet_fast.windows.networks import STRIDE, WINDOW
from facedet_fast.windows.octaves import bordered_tensor, octaves, to_picture_pixels
from facedet_fast.windows.sharing import share_features
from facedet_fast.windows.voting import VOTER_THRESHOLD, vote

_OCTAVE_SCALES = (1.0, 0.5 ** (1 / 3), 0.5 ** (2 / 3))


class WindowRunner:
    """The detector's `Runner` for a window classifier. `even_support` is as in `vote`."""

    precision = "float32"

    def __init__(self, network: nn.Module, even_support: float, device: torch.device) -> None:
        self._shared = share_features(network, WINDOW, STRIDE)
        self._even_support, self._device = even_support, device

    def start(
        self, image: ImageSource, bgr: bool, step_for: Callable[[int, int], float], threshold: float
    ) -> Detections:
        picture = Image.fromarray(load_pixels(image, bgr=bgr))
        windows = self._scan(picture, 1 / step_for(picture.height, picture.width))
        boxes, scores = vote(*windows, self._even_support)
        boxes = boxes.clamp(min=0).minimum(boxes.new_tensor(picture.size * 2))
        kept = (scores > threshold) & (boxes[:, 2:] > boxes[:, :2]).all(dim=1)
        return Detections(boxes[kept].numpy(), scores[kept].numpy())

    def finish(self, started: Iterable[Detections]) -> Iterable[Detections]:
        return started

    def _scan(self, picture: Image.Image, scale: float) -> tuple[Tensor, Tensor]:
        """Return the box and score of every window that may vote, at every scale."""
        boxes = [torch.empty(0, 4, dtype=torch.float32)]
        scores = [torch.empty(0, dtype=torch.float32)]
        for octave in octaves(picture, scale):
            found = sliding_window_detect(
                self._shared,
                bordered_tensor(octave).to(self._device),
                WINDOW,
                STRIDE,
                _OCTAVE_SCALES,
                VOTER_THRESHOLD,
                iou_threshold=1.0,
            )
            boxes.append(to_picture_pixels(found.boxes.cpu(), octave, picture))
            scores.append(found.scores.cpu())
        return torch.cat(boxes), torch.cat(scores)
