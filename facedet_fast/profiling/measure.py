"""Takes every measurement of a profile, as data that can be saved as JSON."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from PIL import Image

from facedet_fast.images import load_image
from facedet_fast.profiling import story
from facedet_fast.profiling.detector_time import DetectorTime, time_detector
from facedet_fast.profiling.kernels import KERNELS, Sweep, sweep
from facedet_fast.profiling.machine import Machine, describe_machine
from facedet_fast.profiling.roofs import Roofs, measure_roofs
from facedet_fast.profiling.timing import CPU
from facedet_fast.profiling.trace import record_trace
from facedet_fast.windows.networks import WINDOW, demo_network

STEPS = 5 + len(KERNELS)
# The least time spent on a figure in a table, and on a point of a plot.
TABLE_SECONDS, PLOT_SECONDS = 0.2, 0.015
# Only the detector's own timings take the photograph at its full size.
REDUCED_SIDE = 1024


@dataclass(frozen=True)
class Profile:
    image: str
    width: int
    height: int
    device: str
    machine: Machine
    passes: list[story.Pass]
    agreement: story.Agreement
    growth: dict[str, story.Curves]
    detector: DetectorTime
    roofs: Roofs
    kernels: dict[str, Sweep]


def check_size(name: str, width: int, height: int) -> None:
    if min(width, height) < WINDOW:
        raise ValueError(f"{name}: {width}x{height} is smaller than one {WINDOW}x{WINDOW} window")


def measure_profile(
    source: Path | bytes, name: str, device: torch.device, advance: Callable[[], None]
) -> tuple[Profile, str]:
    """Return the profile and the Chrome trace. `advance` is called after each of `STEPS` steps."""
    picture = load_image(source)
    width, height = picture.size
    picture.thumbnail((REDUCED_SIDE, REDUCED_SIDE), Image.Resampling.BILINEAR)
    torch.manual_seed(0)
    network = demo_network().eval().to(device)

    def step[T](measure: Callable[..., T], *arguments: object) -> T:
        result = measure(*arguments)
        advance()
        return result

    passes = step(story.compare_passes, network, picture, device, TABLE_SECONDS)
    growth = step(story.growth, network, picture, device, PLOT_SECONDS)
    detector = step(time_detector, source, device, TABLE_SECONDS)
    roofs = step(measure_roofs, detector.precision, detector.layers, device, TABLE_SECONDS)
    kernels = {
        name: step(sweep, kernel, CPU if kernel.cpu_only else device, PLOT_SECONDS)
        for name, kernel in KERNELS.items()
    }
    agreement = story.agreement(picture, device)
    measured = passes, agreement, growth, detector, roofs, kernels
    profile = Profile(name, width, height, str(device), describe_machine(), *measured)
    return profile, step(record_trace, network, picture, device)
