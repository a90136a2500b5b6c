"""Boxes from a real detector. The synthetic workloads are in `facedet_fast.profiling`."""

import numpy as np
import torch

from facedet_fast.detector.networks import load_network
from facedet_fast.reports.sample import sample_photograph
from facedet_fast.windows import share_features
from facedet_fast.windows.pyramid import scan_pyramid


def detector_candidates(count, mirrored=False):
    """The shipped detector's best raw windows on a wall of portraits, before any merging."""
    portrait = torch.tensor(np.array(sample_photograph().resize((128, 150)))).permute(2, 0, 1) / 255
    wall = portrait.repeat(1, 5, 6)
    shared, scales = (
        share_features(load_network("window")),
        [0.5 * 0.85**level for level in range(6)],
    )
    boxes, scores = scan_pyramid(shared, wall.flip(2) if mirrored else wall, 32, 4, scales, -1)
    best = scores.topk(count).indices.sort().values
    return boxes[best].numpy(), scores[best].numpy()
