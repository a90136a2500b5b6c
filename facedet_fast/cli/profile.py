"""`facedet-fast profile`: measure the detector and the kernels here, and write a report."""

from __future__ import annotations

import argparse
import io
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING

from facedet_fast.cli.progress import progress_bar

if TYPE_CHECKING:
    import torch

_FILES = "profile.html", "profile.json", "trace.json"


def register(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("profile", help="write a report of where the time goes")
    add = parser.add_argument
    add("image", nargs="?", type=Path, metavar="IMAGE", help="a photograph; default: a sample")
    add("--out", type=Path, required=True, metavar="DIR", help=f"gets {', '.join(_FILES)}")
    add("--device", default="cpu", help="cpu (the default), cuda or cuda:N")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    page, data, trace = paths = [arguments.out / name for name in _FILES]
    for path in filter(os.path.lexists, paths):
        raise ValueError(f"{path}: already exists; give --out another folder")

    if arguments.device == "cpu":  # or the profiler reports the lack of a GPU as an error
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")

    import dataclasses

    from facedet_fast.allocator import keep_freed_memory
    from facedet_fast.files import create_file
    from facedet_fast.images import load_image
    from facedet_fast.profiling.measure import STEPS, check_size, measure_profile
    from facedet_fast.reports.page import write_page
    from facedet_fast.reports.profile_page import profile_blocks, profile_summary
    from facedet_fast.reports.terminal import print_blocks

    device = _device(arguments.device)
    source = arguments.image or _sample_file()
    name = arguments.image.name if arguments.image else "the sample portrait"
    check_size(name, *load_image(source).size)
    _make_writable_folder(arguments.out)
    keep_freed_memory()  # or page faults would slow torch and flatter our ratios
    with progress_bar("Measuring", STEPS) as advance:
        profile, events = measure_profile(source, name, device, advance)
    create_file(data, f"{json.dumps(dataclasses.asdict(profile), indent=1)}\n".encode())
    create_file(trace, f"{events}\n".encode())
    write_page(page, f"Profile of facedet_fast on {name}", profile_blocks(profile))
    print_blocks([*profile_summary(profile), "", f"Wrote {page}, {data.name} and {trace.name}"])
    return 0


def _device(name: str) -> torch.device:
    import torch

    from facedet_fast.detector.devices import checked_device
    from facedet_fast.profiling.machine import describe_machine

    device = checked_device(name)
    if device.type == "cpu":
        return torch.device("cpu")
    if not (triton := describe_machine().backends["triton"]).available:
        raise ValueError(f"device is {name!r}, but {triton.detail}")
    torch.cuda.set_device(device.index or 0)
    return torch.device("cuda", device.index or 0)


def _sample_file() -> bytes:
    from facedet_fast.reports.sample import sample_photograph

    sample_photograph().save(encoded := io.BytesIO(), "JPEG", quality=90)
    return encoded.getvalue()


def _make_writable_folder(folder: Path) -> None:
    """Fail now, and not after the measurements."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise ValueError(f"{folder}: not a folder")
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK | os.X_OK):
        raise ValueError(f"{folder}: not writable")
