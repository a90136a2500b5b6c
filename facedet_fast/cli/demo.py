"""`facedet-fast demo`: find a face in a sample photograph, and time the 12,005 windows."""

from __future__ import annotations

import argparse
from pathlib import Path

from facedet_fast.cli.detect import describe


def register(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "demo", help="find the face in a sample photograph, and time shared features"
    )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    import torch

    from facedet_fast.allocator import keep_freed_memory
    from facedet_fast.detector import Detector
    from facedet_fast.profiling.window_cost import DEMO_SCALES, compare_methods, demo_levels
    from facedet_fast.reports.drawing import draw_faces, save_as_new_file
    from facedet_fast.reports.sample import sample_photograph
    from facedet_fast.reports.terminal import print_blocks
    from facedet_fast.reports.window_tables import INTRODUCTION, cost_blocks
    from facedet_fast.windows.networks import demo_network

    picture = sample_photograph()
    faces = Detector()(picture)
    drawn = save_as_new_file(draw_faces(picture, faces), Path(), "facedet-demo")
    print(describe("Grace Hopper", faces, drawn))

    print_blocks(["", INTRODUCTION])
    keep_freed_memory()  # or page faults would slow torch's batches and flatter the ratio
    torch.manual_seed(0)
    network = demo_network().eval()
    for name, scales in DEMO_SCALES.items():
        levels = demo_levels(picture, scales)
        sides = [level.shape[-1] for level in levels]
        print_blocks(cost_blocks(name, sides, compare_methods(network, levels)))
    return 0
