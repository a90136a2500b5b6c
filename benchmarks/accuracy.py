"""The model card's comparison with YuNet-n and SCRFD-500M, as a Markdown table.

python -m benchmarks.accuracy WIDER PEERS [--helen DIR] [--masks LABELS] [--pets DIR]
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.peer_detectors import scrfd, yunet
from facedet_fast import Detector, box_iou, evaluation
from facedet_fast.datasets import read_dataset, read_negatives, wider_ground_truth
from facedet_fast.evaluation.matching import HIT, MIN_IOU, judge, nearest_faces
from facedet_fast.images import load_pixels

LOWEST_FACE, LOWEST_CROPPED_FACE = 30, 80
THUMBNAIL_MARGIN = 1.25


def hazy(pixels, photograph):
    return (0.18 * pixels + 0.82 * 180).astype(np.uint8), photograph


def overexposed(pixels, photograph):
    return (2.0 * pixels).clip(max=255).astype(np.uint8), photograph


def upside_down(pixels, photograph):
    boxes = np.float32(pixels.shape[1::-1] * 2) - photograph.boxes[:, [2, 3, 0, 1]]
    return np.ascontiguousarray(pixels[::-1, ::-1]), replace(photograph, boxes=boxes)


def heights(photograph):
    return photograph.boxes[:, 3] - photograph.boxes[:, 1]


def found_and_false(detect, photographs, change=lambda *both: both):
    """Count the faces from `LOWEST_FACE` pixels that are found, and the boxes on no label."""
    found = false = 0
    for photograph in photographs:
        pixels, changed = change(load_pixels(photograph.path), photograph)
        pool = evaluation.pool_detections([changed], [detect(pixels)])
        nearest = nearest_faces(pool)
        found += (judge(nearest, ~pool.ignored & (pool.heights >= LOWEST_FACE)) == HIT).sum()
        false += (nearest < 0).sum()
    return found, false


def crops(photographs, side, is_bare):
    """Yield each large face in a square of `side` pixels, and its box there."""
    for photograph in photographs:
        picture = Image.fromarray(load_pixels(photograph.path))
        is_large = ~photograph.ignored & (heights(photograph) >= LOWEST_CROPPED_FACE)
        for corners in photograph.boxes[is_large].reshape(-1, 2, 2):
            size = corners[1] - corners[0]
            frame = size if is_bare else np.full(2, THUMBNAIL_MARGIN * size.max())
            start = corners.mean(axis=0) - frame / 2
            crop = picture.crop((*start.tolist(), *(start + frame).tolist())).resize((side, side))
            yield np.asarray(crop), np.float32((corners - start) / frame * side).reshape(1, 4)


def found_in(detect, samples):
    return sum((box_iou(box, detect(pixels).boxes) >= MIN_IOU).any() for pixels, box in samples)


def detect_all(detect, photographs):
    return [detect(load_pixels(photograph.path)) for photograph in photographs]


def measure(make, threshold, arguments):
    """Yield the rows of one detector's column."""
    detect, detect_faint = make(threshold=threshold), make(threshold=evaluation.AP_THRESHOLD)
    wider = read_dataset(arguments.wider, split="val")
    lists = evaluation.read_official_lists(wider_ground_truth(arguments.wider), wider)
    result = evaluation.evaluate(wider, detect_all(detect_faint, wider), official_lists=lists)
    yield "AP: easy, medium, hard", ", ".join(f"{ap:.3f}" for ap in result.ap.wider.values())
    found, false = found_and_false(detect, wider)
    yield "Faces found", found
    yield "False boxes", false
    for name, change in ("Haze", hazy), ("Overexposed", overexposed), ("Upside down", upside_down):
        yield name, found_and_false(detect, wider, change)[0]
    for side in 32, 60:
        yield f"Thumbnails of {side} pixels", found_in(detect, crops(wider, side, is_bare=False))
    yield "The bare face box", found_in(detect, crops(wider, 112, is_bare=True))
    if arguments.masks:
        yield "Covered faces", found_and_false(detect, read_dataset(*arguments.masks))[0]
    if arguments.pets:
        pets = detect_all(detect, read_negatives(arguments.pets))
        yield "Pets with a box", f"{sum(len(one) > 0 for one in pets)} of {len(pets)}"
    if arguments.helen:
        helen = read_dataset(arguments.helen)
        errors = evaluation.landmark_errors(helen, detect_all(detect, helen))
        yield "Median landmark error on HELEN", f"{np.median(errors):.3f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wider", type=Path)
    parser.add_argument("peers", type=Path, nargs="?", help="the folder of their ONNX files")
    parser.add_argument("--helen", type=Path)
    parser.add_argument("--masks", type=Path, nargs="+", metavar=("LABELS", "IMAGES"))
    parser.add_argument("--pets", type=Path, help="a folder of photographs without people")
    parser.add_argument("--weights")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--threshold", type=float)
    arguments = parser.parse_args()
    ours = partial(Detector, arguments.weights, precision=arguments.precision)
    detectors = {"Ours": (ours, arguments.threshold)}
    if arguments.peers:
        detectors["YuNet-n"] = partial(yunet, arguments.peers / "yunet_n_dynamic.onnx"), 0.6
        detectors["SCRFD-500M"] = partial(scrfd, arguments.peers / "scrfd_500m.onnx"), 0.5
    columns = [dict(measure(*detector, arguments)) for detector in detectors.values()]
    rows = [["", *detectors], ["---"] * (1 + len(detectors))]
    rows += [[name, *(str(column[name]) for column in columns)] for name in columns[0]]
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))


if __name__ == "__main__":
    main()
