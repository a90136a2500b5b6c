"""`facedet-fast demo`: find a face in a sample photograph, and print the 12,005 figure."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from facedet_fast.cli.detect import describe

if TYPE_CHECKING:
    from facedet_fast.profiling.window_cost import Cost


def register(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "demo", help="find the face in a sample photograph, and time shared features"
    )
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    import torch

    from facedet_fast.allocator import keep_freed_memory
    from facedet_fast.detector import Detector
    from facedet_fast.profiling.window_cost import LAB_SCALES, compare_methods, lab_levels
    from facedet_fast.reports.drawing import draw_faces, save_as_new_file
    from facedet_fast.reports.sample import sample_photograph
    from facedet_fast.windows.networks import lab_network

    picture = sample_photograph()
    faces = Detector()(picture)
    drawn = save_as_new_file(draw_faces(picture, faces), Path(), "facedet-demo")
    print(describe("Grace Hopper", faces, drawn))

    print("\nThe lab's network (random weights) on every 32x32 window of 224x224, at stride 4")
    keep_freed_memory()  # or page faults would slow torch's batches and flatter the ratio
    torch.manual_seed(0)
    network = lab_network().eval()
    for name, scales in LAB_SCALES.items():
        _print_costs(name, compare_methods(network, lab_levels(picture, scales)))
    return 0


def _print_costs(name: str, costs: list[Cost]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    title = f"\n{name.capitalize()}: {costs[0].windows:,} windows"
    table = Table("Method", title=title, title_justify="left", box=box.SIMPLE_HEAD, show_edge=False)
    for heading in "Forward\npasses", "GFLOP", "Time, ms", "Speed-up", "Largest\ndifference":
        table.add_column(heading, justify="right")
    for cost in costs:
        table.add_row(
            cost.method,
            f"{cost.forward_passes:,}",
            f"{cost.flops / 1e9:.2f}",
            f"{cost.seconds * 1e3:,.1f}",
            f"{cost.speedup:.1f}x",
            f"{cost.largest_difference:.1e}",
        )
    Console().print(table)
