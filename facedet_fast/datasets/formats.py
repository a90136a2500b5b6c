"""Recognising which format a data set is in."""

from collections.abc import Sequence
from pathlib import Path

from facedet_fast.datasets.photograph import Photograph
from facedet_fast.datasets.wider import read_wider, wider_label_file, wider_root


def read_dataset(
    labels: Path,
    images: Path | None = None,
    *,
    split: str = "train",
    classes: Sequence[str] | None = None,
) -> list[Photograph]:
    """Read the labelled photographs at `labels`."""
    if labels.is_dir() and (root := wider_root(labels)):
        labels = wider_label_file(root, split)
    return read_wider(labels, images)
