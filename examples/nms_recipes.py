"""Our NMS under torchvision's detectors, Ultralytics and supervision, timed from end to end.

Its arguments are the recipes to run: ssdlite, faster_rcnn, ultralytics or supervision.
The networks have random weights, so that nothing is downloaded.
"""

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import torchvision

from facedet_fast import batched_nms, fast_nms
from facedet_fast.reports.sample import sample_photograph

Calls = tuple[Callable[[], Any], Callable[[], Any]]  # theirs, and the same with our NMS


def photograph() -> torch.Tensor:
    return torchvision.transforms.functional.to_tensor(sample_photograph().resize((640, 480)))


def measure_batch_norms(model: torch.nn.Module, images: Any) -> None:
    """Without this, random weights give every box the same score."""
    model.eval()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.train().momentum = 1.0
    model(images)
    model.eval()


def torchvision_detector(name: str, **options: float) -> Calls:
    model = torchvision.models.get_model(name, weights_backbone=None, **options)
    images = [photograph()]
    measure_batch_norms(model, [images[0], images[0].flip(1)])

    def detect() -> torch.Tensor:
        return model(images)[0]["boxes"]

    return detect, patch("torchvision.ops.boxes.batched_nms", batched_nms)(detect)


def ultralytics(share_rejected: float) -> Calls:
    from ultralytics import YOLO

    model, image = YOLO("yolo11n.yaml"), photograph()[None]
    measure_batch_norms(model.model, image)
    scores = model.model(image)[0][0, 4:].amax(0)
    threshold = float(scores.quantile(share_rejected))

    def detect() -> torch.Tensor:
        return model.predict(image, conf=threshold, verbose=False)[0].boxes.data

    return detect, patch("torchvision.ops.nms", fast_nms)(detect)


def supervision(count: int) -> Calls:
    import supervision as sv

    random = np.random.default_rng(0)
    corners = random.uniform(0, 600, (count, 2))
    found = sv.Detections(
        xyxy=np.hstack([corners, corners + random.uniform(40, 120, (count, 2))]),
        confidence=random.random(count),
        class_id=random.integers(3, size=count),
    )

    def ours() -> np.ndarray:
        kept = batched_nms(found.xyxy, found.confidence, found.class_id, 0.5)
        return found[np.sort(kept)].xyxy

    return lambda: found.with_nms(0.5).xyxy, ours


RECIPES: dict[str, dict[str, Callable[[], Calls]]] = {
    "ssdlite": {"SSDlite": partial(torchvision_detector, "ssdlite320_mobilenet_v3_large")},
    "faster_rcnn": {
        "Faster R-CNN": partial(
            torchvision_detector, "fasterrcnn_mobilenet_v3_large_320_fpn", box_score_thresh=0.015
        )
    },
    "ultralytics": {
        "YOLO11n, 63 candidates": partial(ultralytics, 0.99),
        "YOLO11n, 6,300 candidates": partial(ultralytics, 0.0),
    },
    "supervision": {f"supervision, {n:,} boxes": partial(supervision, n) for n in (20, 1000)},
}


def milliseconds(calls: Calls, rounds: int) -> list[float]:
    """The median time of each call. They take turns, so that both meet the same noise."""
    times: list[list[float]] = [[], []]
    for _ in range(rounds):
        for call, own in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            own.append(1000 * (time.perf_counter() - start))
    return [statistics.median(own) for own in times]


@torch.no_grad()
def main(names: list[str], rounds: int = 15) -> None:
    for name in names:
        for title, make in RECIPES[name].items():
            torch.manual_seed(0)
            calls = make()
            theirs, ours = (np.asarray(call()) for call in calls)
            print(f"{title}: the same {len(ours)} boxes: {np.array_equal(theirs, ours)}")
            print("  {:.3g} ms before, {:.3g} ms after".format(*milliseconds(calls, rounds)))


if __name__ == "__main__":
    main(sys.argv[1:] or ["ssdlite"])
