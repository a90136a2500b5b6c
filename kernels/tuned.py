"""What `scripts/gpu_check.py` found to be fastest, by the name of the card that it ran on.

A card's entry in `tuned.json` is {"tiles": {layer: tile}, "nms": {box count: backend}}. Whatever is
not there is chosen by rule.
"""

import functools
import json
import math
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

PATH = Path(__file__).with_name("tuned.json")


def card() -> str:
    return torch.cuda.get_device_name() if torch.cuda.is_available() else "none"


@functools.cache
def winners() -> dict[str, Any]:
    return {"tiles": {}, "nms": {}} | json.loads(PATH.read_text()).get(card(), {})


def nms_backend(count: int) -> str:
    return _nms_backend(count.bit_length())


@functools.cache
def _nms_backend(bits: int) -> str:
    """The winner at the nearest count that was timed. The CUDA module need not have been built."""
    timed = winners()["nms"]
    if not timed or not find_spec("facedet_fast._cuda"):
        return "triton"
    return timed[min(timed, key=lambda count: abs(math.log2(int(count)) + 0.5 - bits))]
