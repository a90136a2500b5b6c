"""Short hashes of what a run learns from, by which `--resume` knows that it is the same run.

They leave out folders' names, so that a run can move to another machine.
"""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from torch import nn

from facedet_fast.datasets import Photograph
from facedet_fast.training.working_set import DataSet

_DIGITS = 12


def data_digest(data_sets: Sequence[DataSet], validation: Sequence[Photograph]) -> str:
    """Hash each data set's share, its photographs' files, and every kind of label."""
    digest = hashlib.sha256()
    for photographs, share in *data_sets, DataSet(validation):
        digest.update(repr((len(photographs), float(share))).encode())
        for one in photographs:
            digest.update(one.path.read_bytes())
            attributes = [one.attributes[name] for name in sorted(one.attributes)]
            for labels in one.boxes, one.ignored, one.landmarks, one.scores, *attributes:
                digest.update(b"none" if labels is None else _bytes_of(labels))
    return digest.hexdigest()[:_DIGITS]


def format_1_data_digest(photographs: Iterable[Photograph]) -> str:
    """Hash what checkpoints of format 1 did: only the files' names and the boxes."""
    digest = hashlib.sha256()
    for one in photographs:
        digest.update(bytes(Path(one.path.name)) + one.boxes.tobytes())
    return digest.hexdigest()[:_DIGITS]


def network_digest(network: nn.Module) -> str:
    """Hash the parameters and buffers of a network on the CPU."""
    digest = hashlib.sha256()
    for value in network.state_dict().values():
        digest.update(value.numpy().tobytes())
    return digest.hexdigest()[:_DIGITS]


def _bytes_of(labels: np.ndarray) -> bytes:
    """The same for any integer width, and for any NaN."""
    return np.nan_to_num(labels.astype(np.float64), nan=np.inf).tobytes()
