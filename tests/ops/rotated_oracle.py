"""Rotated boxes that are hard to intersect, and their overlap according to Shapely."""

import numpy as np
import shapely

# The corners of a box, in halves of its width and its height.
CORNERS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])


def corners_of(boxes):
    """[...,4,2] in float64, for "cxcywhr" boxes."""
    x, y, width, height, degrees = np.moveaxis(np.asarray(boxes, float)[..., None, :], -1, 0)
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    across, down = CORNERS[:, 0] * width / 2, CORNERS[:, 1] * height / 2
    return np.stack([x + across * cos + down * sin, y - across * sin + down * cos], -1)


def shapely_overlap(corners1, corners2, metric="iou"):
    origin = corners1[..., :1, :]
    first, second = shapely.polygons(corners1 - origin), shapely.polygons(corners2 - origin)
    # Without a grid, GEOS finds no area in some pairs whose edges coincide but for rounding.
    shared = shapely.area(shapely.intersection(first, second, grid_size=1e-10))
    areas = shapely.area(first), shapely.area(second)
    return shared / (np.minimum(*areas) if metric == "ios" else sum(areas) - shared)


def hard_pairs(count, seed=0):
    """For each kind of difficulty, two [count,5] arrays of "cxcywhr" boxes."""
    rng = np.random.default_rng(seed)
    boxes = rng.uniform([0, 0, 5, 5, -360], [100, 100, 60, 60, 360], (count, 5))
    corners = corners_of(boxes)
    across, down = corners[:, 1] - corners[:, 0], corners[:, 3] - corners[:, 0]

    def moved(step, scale=(1, 1)):
        return np.c_[boxes[:, :2] + step, boxes[:, 2:4] * scale, boxes[:, 4]]

    def turned(given, degrees):
        return np.c_[given[:, :4], given[:, 4] + degrees]

    def jittered(given, spread):
        return given + rng.normal(0, spread, given.shape)

    tiny = 10 ** rng.uniform(-14, -2, count) * rng.choice([-1, 1], count)
    slivers, far = boxes * [1, 1, 30, 1e-3, 1], boxes * [1, 1, 0.1, 0.1, 1] + [1e5, -1e5, 0, 0, 0]
    whole = rng.integers([0, 0, 1, 1, -4], [5, 5, 7, 7, 5], (2, count, 5)) * [1.0, 1, 1, 1, 45]
    return {
        "anywhere": (boxes, rng.permutation(boxes)),
        "near": (boxes, jittered(boxes, [4, 4, 1, 1, 20])),
        "identical": (boxes, boxes),
        "half turn": (boxes, turned(boxes, 180)),
        "quarter turn": (boxes, turned(boxes[:, [0, 1, 3, 2, 4]], 90)),
        "tiny angle": (boxes, turned(boxes, tiny)),
        "side by side": (boxes, moved(across)),
        "corner to corner": (boxes, moved(across + down)),
        "slid along an edge": (boxes, turned(moved(across * rng.random((count, 1))), tiny)),
        "in a corner": (boxes, moved((across + down) / 4, (0.5, 0.5))),
        "inside": (boxes, turned(moved(0, (1e-3, 2e-3)), 33)),
        "slivers": (slivers, jittered(slivers, [0.01, 0.01, 1, 0, 0.002])),
        "far away": (far, jittered(far, [0.5, 0.5, 0.05, 0.05, 10])),
        "whole numbers": (whole[0], whole[1]),
    }
