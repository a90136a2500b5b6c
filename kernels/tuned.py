"""What `scripts/gpu_check.py` found to be fastest, by the architecture that it ran on.

An entry in `tuned.json` is {"tiles": {layer: tile}, "nms": {box count: backend}}. Whatever is
not there is chosen by rule.
"""

import functools
import json
import math
from pathlib import Path
from typing import Any

import torch

PATH = Path(__file__).with_name("tuned.json")
UNTIMED_NMS = {"12005": "cuda", "100000": "triton"}


def architecture() -> str:
    if not torch.cuda.is_available():
        return "none"
    return "sm_{}{}".format(*torch.cuda.get_device_capability())


@functools.cache
def winners() -> dict[str, Any]:
    return {"tiles": {}, "nms": {}} | json.loads(PATH.read_text()).get(architecture(), {})


def nms_backend(count: int) -> str:
    return _nms_backend(count.bit_length())


@functools.cache
def _nms_backend(bits: int) -> str:
    """The winner at the nearest count that was timed."""
    timed = winners()["nms"] or UNTIMED_NMS
    return timed[min(timed, key=lambda count: abs(math.log2(int(count)) + 0.5 - bits))]
