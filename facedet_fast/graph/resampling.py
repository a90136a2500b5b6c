"""The weights with which a level's pixels are made, as in `csrc/graph/pixels.cpp`."""

import numpy as np

WEIGHT_SUM = 256


def resampling_taps(outputs: int, step: float, inputs: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the source pixels under each pixel of one axis, and their weights: [taps,outputs].

    Rows are summed first and then columns, and each sum is rounded to a byte.

    Example:
        >>> [part.T.tolist() for part in resampling_taps(2, 2.0, 5)]
        [[[0, 1], [2, 3]], [[128, 128], [128, 128]]]
    """
    count = min(inputs, int(step) + (0 if step == int(step) else 2))
    span = min(max(step, 1.0), inputs)
    start = ((np.arange(outputs) + 0.5) * step - span / 2).clip(0, inputs - span)
    sources = np.minimum(start.astype(int), inputs - count) + np.arange(count)[:, None]
    covered = (((sources + 1 - start) / span).clip(0, 1) * WEIGHT_SUM + 0.5).astype(int)
    return sources, np.diff(covered, axis=0, prepend=0)
