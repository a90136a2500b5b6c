"""Finds which features overlapping windows have in common, one axis at a time.

Along an axis, a layer's feature is determined by the features that its taps read, padding
included. Equal tuples of taps are therefore one feature, whichever window they belong to. A layer's
atlas is an image with one row for each distinct vertical feature and one column for each distinct
horizontal one. Features near a window's padded edge get rows and columns of their own.
"""

from dataclasses import dataclass

import numpy as np

PADDING = -1


@dataclass(frozen=True)
class Layout:
    """One axis of one layer's atlas."""

    places: np.ndarray  # [windows, positions]: where each window's features are in the atlas
    reads: np.ndarray  # [taps, atlas size]: the place that each tap reads, or PADDING
    positions: np.ndarray  # [atlas size]: one position within a window that has this feature

    @property
    def size(self) -> int:
        return self.reads.shape[1]


def pixel_places(windows: int, window: int, stride: int) -> np.ndarray:
    return np.arange(windows)[:, None] * stride + np.arange(window)


def lay_out(sources: list[tuple[np.ndarray, np.ndarray]]) -> Layout:
    """Each source is the `places` of an input, and the [taps, positions] that are read from it."""
    reads = np.concatenate(
        [np.where(taps == PADDING, PADDING, places[:, taps]) for places, taps in sources], axis=1
    )
    windows, _, positions = reads.shape
    reads = reads.transpose(1, 0, 2).reshape(-1, windows * positions)
    # Features with the same padded taps end up together, so the kernel can skip those taps.
    order = np.lexsort(np.concatenate([reads[::-1], reads == PADDING]))
    is_new = np.concatenate([[True], np.diff(reads[:, order]).any(axis=0)])
    places = np.empty_like(order)
    places[order] = is_new.cumsum() - 1
    firsts = order[is_new]
    table = np.ascontiguousarray(reads[:, firsts], np.int32)
    return Layout(places.reshape(windows, positions), table, firsts % positions)


def as_progression(reads: np.ndarray) -> tuple[int, int, int] | None:
    """The stride, origin and dilation of the plain convolution that reads so, if there is one."""
    taps, size = reads.shape
    origin = int(reads[0, 0])
    stride = int(reads[0, 1]) - origin if size > 1 else 1
    dilation = int(reads[1, 0]) - origin if taps > 1 else 1
    expected = origin + np.arange(size) * stride + np.arange(taps)[:, None] * dilation
    plain = origin >= 0 and stride > 0 and dilation > 0 and np.array_equal(reads, expected)
    return (stride, origin, dilation) if plain else None


def sliding_taps(
    size: int,
    outputs: int,
    kernel: int,
    stride: int,
    before: int,
    dilation: int = 1,
    mode: str = "zeros",
) -> np.ndarray:
    """[taps, outputs]: the positions that a sliding kernel reads, with `before` of padding."""
    taps = np.arange(outputs) * stride + np.arange(kernel)[:, None] * dilation - before
    if mode == "reflect":
        return size - 1 - np.abs(size - 1 - np.abs(taps))
    if mode == "replicate":
        return taps.clip(0, size - 1)
    if mode == "circular":
        return taps % size
    return np.where((taps >= 0) & (taps < size), taps, PADDING)


def adaptive_taps(size: int, outputs: int) -> np.ndarray:
    """As `sliding_taps`, for adaptive pooling."""
    starts = np.arange(outputs) * size // outputs
    ends = -(-np.arange(1, outputs + 1) * size // outputs)
    taps = starts + np.arange((ends - starts).max())[:, None]
    return np.where(taps < ends, taps, PADDING)


def matching_taps(size: int, outputs: int) -> np.ndarray:
    """As `sliding_taps`, for an element-wise operation that may broadcast."""
    return np.arange(outputs)[None] % size
