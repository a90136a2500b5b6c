"""A process for test_busy.py. For each line "JOB SECONDS", it prints how often it did that job."""

import sys
import time
from functools import partial

import numpy as np

import facedet_fast
from facedet_fast.reports.sample import sample_photograph


def make_jobs(on_tensors):
    rng = np.random.default_rng(0)
    corners = rng.random((1000, 2), np.float32) * 500
    boxes = np.hstack([corners, corners + 40])
    image = rng.random((1, 64, 56, 56), np.float32)
    weight = rng.standard_normal((64, 64, 3, 3), np.float32)
    if not on_tensors:
        photograph = np.asarray(sample_photograph().resize((640, 480)))
        return {
            "Detector": partial(facedet_fast.Detector(), photograph),
            "box_iou": partial(facedet_fast.box_iou, boxes, boxes),
            "match_boxes": partial(facedet_fast.match_boxes, boxes, boxes),
            "conv2d_unfold": partial(facedet_fast.conv2d_unfold, image, weight),
            "im2col": partial(facedet_fast.im2col, image, 3),
        }
    import torch

    boxes, image, weight = map(torch.from_numpy, (boxes, image, weight))
    return {
        "box_iou": partial(facedet_fast.box_iou, boxes, boxes),
        "conv2d_unfold": partial(facedet_fast.conv2d_unfold, image, weight),
        "F.conv2d": partial(torch.nn.functional.conv2d, image, weight),
    }


def main():
    jobs = make_jobs(sys.argv[1] == "tensors")
    for line in sys.stdin:
        name, seconds = line.split()
        end, calls = time.perf_counter() + float(seconds), 0
        while time.perf_counter() < end or calls == 0:
            jobs[name]()
            calls += 1
        print(calls, flush=True)


if __name__ == "__main__":
    main()
