"""What `demo` prints of the windows: their sum, each method's cost, and the split of the gain."""

from collections.abc import Sequence

from facedet_fast.profiling.window_cost import DEMO_SIDE, Cost, split_gain
from facedet_fast.reports.page import Block, Heading, Table
from facedet_fast.windows.geometry import output_size
from facedet_fast.windows.networks import STRIDE, WINDOW

INTRODUCTION = (
    f"A sliding-window detector runs a classifier on every {WINDOW}x{WINDOW} window, {STRIDE} "
    f"pixels apart, at five scales. Here that is a {DEMO_SIDE}x{DEMO_SIDE} picture, and two "
    "convolutions with random weights."
)


def cost_blocks(name: str, sides: Sequence[int], costs: Sequence[Cost]) -> list[Block]:
    """Describe the `costs` that `compare_methods` gives for square levels with those `sides`."""
    loop, batched, shared = costs
    headings = "Method", "Passes", "GFLOP", "Time, ms", "Speed-up", "Largest difference"
    rows = [
        (
            cost.method,
            f"{cost.forward_passes:,}",
            f"{cost.flops / 1e9:.2f}",
            f"{cost.seconds * 1e3:,.1f}",
            f"{cost.speedup:.1f}x",
            f"{cost.largest_difference:.1e}",
        )
        for cost in costs
    ]
    calls, arithmetic, kernels = split_gain(loop, batched, shared.flops, shared.seconds)
    return [
        Heading(f"{name.capitalize()}: {_sum_of(sides)} = {loop.windows:,} windows"),
        Table(headings, rows),
        f"{shared.speedup:.1f}x = {calls:.1f} (call overhead) x {arithmetic:.1f} "
        f"(repeated arithmetic) x {kernels:.2f} (kernel speed)",
    ]


def _sum_of(sides: Sequence[int]) -> str:
    across = [output_size(side, WINDOW, STRIDE) for side in sides]
    if len(set(across)) == 1:
        return f"{across[0]} x {across[0]} x {len(across)}"
    return " + ".join(f"{count}x{count}" for count in across)
