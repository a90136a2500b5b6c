"""Small labelled scenes, and pycocotools' verdict on them."""

import contextlib
import io
from pathlib import Path

import numpy as np
import pytest

from facedet_fast import Detections
from facedet_fast.datasets import Photograph


def square(place, side=60):
    """The box in the `place`th of a row of slots that never touch."""
    return [100 * place, 0, 100 * place + side, side]


def photograph(boxes, ignored=(), path="a.jpg", **attributes):
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    columns = {name: np.array(values) for name, values in attributes.items()}
    return Photograph(Path(path), boxes, np.isin(np.arange(len(boxes)), ignored), columns)


def found(boxes, scores=None):
    scores = np.linspace(0.9, 0.1, len(boxes)) if scores is None else scores
    return Detections(np.array(boxes, float).reshape(-1, 4), np.array(scores, float))


def as_coco(photographs, detections):
    """The labels and the results, as COCO's JSON holds them."""

    def entry(image, box, **fields):
        x1, y1, x2, y2 = box
        bbox = [x1, y1, x2 - x1, y2 - y1]
        return {"image_id": image, "category_id": 1, "bbox": bbox, **fields}

    faces = [
        entry(image, box, iscrowd=int(ignored), area=(box[2] - box[0]) * (box[3] - box[1]))
        for image, one in enumerate(photographs)
        for box, ignored in zip(one.boxes.tolist(), one.ignored, strict=True)
    ]
    labels = {
        "info": {},
        "images": [{"id": at, "file_name": one.path.name} for at, one in enumerate(photographs)],
        "categories": [{"id": 1, "name": "face"}],
        "annotations": [{"id": number, **face} for number, face in enumerate(faces, 1)],
    }
    results = [
        entry(image, box, score=score)
        for image, one in enumerate(detections)
        for box, score in zip(one.boxes.tolist(), one.scores.tolist(), strict=True)
    ]
    return labels, results


def pycocotools_ap(labels, results):
    """Its six AP figures, NaN where it says -1. `results` is a list, or a file's name."""
    with contextlib.redirect_stdout(io.StringIO()):
        truth = pytest.importorskip("pycocotools.coco").COCO()
        truth.dataset = labels
        truth.createIndex()
        scorer = pytest.importorskip("pycocotools.cocoeval").COCOeval
        scored = scorer(truth, truth.loadRes(results), "bbox")
        scored.evaluate()
        scored.accumulate()
        scored.summarize()
    return np.where(scored.stats[:6] < 0, np.nan, scored.stats[:6])
