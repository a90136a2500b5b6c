"""Running our detector over a data set."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from facedet_fast.datasets.photograph import Photograph
from facedet_fast.detections import Detections
from facedet_fast.detector.images import load_image

if TYPE_CHECKING:
    from facedet_fast.detector import Detector

AP_THRESHOLD = 0.02  # AP needs the doubtful detections too; published WIDER figures use this floor


def detect_each(detector: "Detector", photographs: Sequence[Photograph]) -> Iterator[Detections]:
    """Yield each photograph's faces, decoding the next photograph meanwhile."""
    with ThreadPoolExecutor(1) as decoder:
        pictures = (decoder.submit(load_image, one.path) for one in photographs)
        upcoming = next(pictures, None)
        while upcoming:
            picture, upcoming = upcoming, next(pictures, None)
            yield detector(picture.result())
