"""The package's tables of implementations, with a visible skip for one that is not installed."""

from functools import partial

import pytest

from facedet_fast.profiling import peers


def _load_or_skip(load):
    try:
        return load()
    except ModuleNotFoundError as error:
        pytest.skip(f"{error.name} is not installed")


NMS, BATCHED_NMS, IOU = (
    {name: partial(_load_or_skip, load) for name, load in table.items()}
    for table in (peers.NMS, peers.BATCHED_NMS, peers.IOU)
)
