"""Scoring a file of saved detections, beside pycocotools. Reading the file is timed in both."""

import json
from functools import cache

import numpy as np
import pytest

from facedet_fast.evaluation import evaluate, read_detections
from tests.evaluation.scenes import as_coco, found, photograph, pycocotools_ap

SIZES = [(300, 10), (300, 300), (3000, 10)]  # photographs, and detections in each


@cache
def make_scenes(count, detections):
    """About 12 faces a photograph, with a long tail of crowds. Most get a box that scores well."""
    random, scenes = np.random.default_rng(0), []
    for number in range(count):
        faces = min(int(random.lognormal(1.5, 1.4)) + 1, 700)
        corners = random.integers(0, 1000, (faces + detections, 2))
        boxes = np.hstack([corners, corners + random.lognormal(3.2, 0.8, (len(corners), 1)) // 1])
        guesses, scores = boxes[faces:].copy(), random.beta(1, 8, detections)
        near = min(int(0.8 * faces) + 1, detections)
        guesses[:near] = boxes[:near] + random.uniform(-3, 3, (near, 1))
        scores[:near] = random.beta(5, 2, near)
        ignored = np.flatnonzero(random.random(faces) < 0.02)
        labels = photograph(boxes[:faces], ignored, f"images/{number}.jpg")
        scenes.append((labels, found(guesses.round(1), scores.round(4))))
    return tuple(zip(*scenes, strict=True))


@pytest.mark.parametrize("name", ["ours", "pycocotools"])
@pytest.mark.parametrize(("count", "each"), SIZES)
def test_scoring_saved_detections(time_calls, tmp_path, count, each, name):
    photographs, detections = make_scenes(count, each)
    labels, results = as_coco(photographs, detections)
    (tmp_path / "results.json").write_text(json.dumps(results))
    del results  # so many live dicts would slow the garbage collector for both
    with (tmp_path / "saved.jsonl").open("w") as file:
        for one, own in zip(photographs, detections, strict=True):
            pairs = zip(own.boxes.tolist(), own.scores.tolist(), strict=True)
            faces = [{"box": box, "score": score} for box, score in pairs]
            print(json.dumps({"path": str(one.path), "faces": faces}), file=file)

    def ours():
        """The whole evaluation, of which COCO's AP is one part."""
        result = evaluate(photographs, read_detections(tmp_path / "saved.jsonl", photographs))
        return list(result.ap.coco.values())

    def theirs():
        return pycocotools_ap(labels, str(tmp_path / "results.json"))

    np.testing.assert_allclose(ours(), theirs(), 0, 1e-6)
    group = f"evaluate: {count:,} photographs, {count * each:,} detections"
    time_calls(group, name, ours if name == "ours" else theirs, [()])
