"""Accuracy on WIDER FACE. Set FACEDET_WIDER to its folder, and pass -s to see the figures."""

import os
from pathlib import Path

import numpy as np
import pytest

from facedet_fast import match_boxes
from facedet_fast.training.datasets import read_wider

WIDER = os.environ.get("FACEDET_WIDER", "")


@pytest.mark.skipif(not WIDER, reason="FACEDET_WIDER does not name the WIDER FACE folder")
def test_finds_the_clear_large_faces_with_few_false_boxes(detector):
    photographs = read_wider(
        Path(WIDER, "wider_face_split/wider_face_val_bbx_gt.txt"), Path(WIDER, "WIDER_val/images")
    )
    false_boxes, heights, found = 0, [], []
    for photograph in photographs:
        boxes = detector(photograph.path).boxes
        labels, nearest, _ = match_boxes(boxes, photograph.boxes)
        hit = np.isin(np.arange(len(photograph.boxes)), nearest[labels == 1])
        false_boxes += len(boxes) - hit.sum()
        heights.append((photograph.boxes[:, 3] - photograph.boxes[:, 1])[~photograph.difficult])
        found.append(hit[~photograph.difficult])
    heights, found = np.concatenate(heights), np.concatenate(found)

    for low, high in (0, 24), (24, 40), (40, 80), (80, 160), (160, np.inf), (40, np.inf):
        chosen = found[(heights >= low) & (heights < high)]
        print(f"{low} to {high} px: {chosen.sum()} of {len(chosen)}, recall {chosen.mean():.3f}")
    large = found[heights >= 40]
    precision = large.sum() / (large.sum() + false_boxes)
    print(f"{false_boxes} false boxes in {len(photographs)} photographs, precision {precision:.3f}")
    assert large.mean() > 0.7
    assert precision > 0.9
