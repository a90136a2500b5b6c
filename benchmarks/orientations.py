"""Prints the recall of `orientations="any"` on turned photographs, as the table in the docs."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from facedet_fast import Detector, match_boxes
from facedet_fast.datasets import read_dataset
from facedet_fast.evaluation import evaluate
from facedet_fast.images import load_pixels


def turned(photograph, quarter_turns):
    """The pixels and the labels, after turning anticlockwise."""
    pixels, boxes = load_pixels(photograph.path), photograph.boxes
    for _ in range(quarter_turns):
        (x1, y1, x2, y2), width = boxes.T, pixels.shape[1]
        pixels, boxes = np.rot90(pixels), np.stack([y1, width - x2, y2, width - x1], axis=1)
    return pixels, replace(photograph, boxes=boxes, landmarks=None)


def points_up(faces, photograph, quarter_turns):
    """For each hit: whether mouth to eyes is within 45 degrees of the photograph's former up."""
    is_hit = match_boxes(faces.boxes, photograph.boxes[~photograph.ignored])[0] == 1
    points = faces.landmarks[is_hit] @ [1, 1j]
    up = points[:, :2].mean(axis=1) - points[:, 3:].mean(axis=1)
    return np.abs(np.angle(up / (-1j) ** (quarter_turns + 1), deg=True)) < 45


def row(photographs, orientations, quarter_turns):
    detector, labels, found, upward = Detector(orientations=orientations), [], [], []
    for photograph in photographs:
        pixels, labelled = turned(photograph, quarter_turns)
        labels.append(labelled)
        found.append(detector(pixels))
        upward.extend(points_up(found[-1], labelled, quarter_turns))
    result = evaluate(labels, found)
    shares = (f"{share:.3f}" for share in (result.recall, result.precision, np.mean(upward)))
    return f'`"{orientations}"`', str(90 * quarter_turns), *shares


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, help="its validation split is used")
    photographs = read_dataset(parser.parse_args().dataset, split="val")
    print("| `orientations` | Turned by | Recall | Precision | Hits whose landmarks point up |")
    print("|---|---|---|---|---|")
    for case in ("upright", 0), ("upright", 1), ("any", 0), ("any", 1), ("any", 2):
        print("|", " | ".join(row(photographs, *case)), "|", flush=True)


if __name__ == "__main__":
    main()
