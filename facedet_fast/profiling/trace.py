"""A Chrome trace of the detector, the window methods and each op, from `torch.profiler`."""

import json
import tempfile
from functools import partial
from pathlib import Path

import torch
from PIL import Image
from torch import nn
from torch.profiler import ProfilerActivity, profile, record_function

from facedet_fast.detector import Detector
from facedet_fast.profiling.kernels import KERNELS, our_call
from facedet_fast.profiling.timing import CPU, Work, wait_for
from facedet_fast.profiling.window_cost import demo_levels, score_levels, scorers

_SIDE = 56  # 49 windows: the whole loop would be 200,000 events
_PRIVATE_KEYS = "host_name", "traceName"


def record_trace(network: nn.Module, picture: Image.Image, device: torch.device) -> str:
    """Return the trace as JSON. Our ops are the events named `facedet_fast::...`."""
    levels = [level.to(device) for level in demo_levels(picture, [1.0], _SIDE)]
    works: dict[str, Work] = {"facedet_fast::Detector": partial(Detector(device=device), picture)}
    for method, scorer in scorers(network).items():
        works[f"49 windows, {method}"] = partial(score_levels, scorer, levels)
    for name, kernel in KERNELS.items():
        works[name] = our_call(kernel, CPU if kernel.cpu_only else device)
    for work in [*works.values()] * 2:  # a GPU's graph is captured in the second run
        work()
    import facedet_fast.ops.library  # noqa: F401 (or the first op would import it in the trace)

    activities = [ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * (device != CPU)]
    with profile(activities=activities, record_shapes=True) as profiler:
        for name, work in works.items():
            with record_function(name):
                work()
                wait_for(device)
    with tempfile.TemporaryDirectory() as folder:
        profiler.export_chrome_trace(str(path := Path(folder, "trace.json")))
        trace = json.loads(path.read_bytes())
    return json.dumps({key: value for key, value in trace.items() if key not in _PRIVATE_KEYS})
