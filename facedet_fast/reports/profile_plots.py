"""The plots of a profile."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from facedet_fast.profiling.detector_time import DetectorTime
from facedet_fast.profiling.kernels import Sweep
from facedet_fast.profiling.roofs import Roofs
from facedet_fast.profiling.story import Curves, Method
from facedet_fast.profiling.window_cost import ONE_AT_A_TIME, SHARED

_WIDTH = 10
_OURS, _REFERENCE = "#1f5fa8", "#777777"
_OTHERS = "#c2410c", "#2e8b57", "#8e44ad", "#b8860b", "#d6336c", "#0b8b9b"
_COLOURS = {
    **dict.fromkeys(["ours", "ours on tensors", SHARED], _OURS),
    **dict.fromkeys(["reference", ONE_AT_A_TIME], _REFERENCE),
}
_MARKERS = "osD^v<>P"


def plot_gains(methods: Sequence[Method]) -> Figure:
    """On a logarithmic axis, factors add up: each bar is the three gains end to end."""
    figure = Figure(figsize=(_WIDTH, 2.6), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="Times as fast as one window at a time")
    gains = {
        "call overhead": [method.gain_from_fewer_calls for method in methods],
        "repeated arithmetic": [method.gain_from_less_arithmetic for method in methods],
        "kernel speed": [method.gain_from_faster_kernels for method in methods],
    }
    rows, reached = np.arange(len(methods)), np.ones(len(methods))
    for nth, (cause, factors) in enumerate(gains.items()):
        # Each is a step below the last, so that a loss shows as a bar that runs back.
        lengths, colour = reached * factors - reached, (_OURS, *_OTHERS)[nth]
        axes.barh(rows + 0.27 * (nth - 1), lengths, 0.27, reached, color=colour, label=cause)
        reached = reached * factors
    for row, total in zip(rows, reached, strict=True):
        axes.plot([total] * 2, [row - 0.4, row + 0.4], color="black", linewidth=1)
        label = f"{total:,.0f}x" if total >= 10 else f"{total:.1f}x"
        axes.annotate(label, (total, row), (4, 0), textcoords="offset points", va="center")
    axes.set_yticks(rows, [method.name for method in methods])
    axes.set_xlim(min(reached.min(), 1), axes.get_xlim()[1] * 1.6)
    axes.invert_yaxis()
    axes.legend(loc="upper right")
    _plain_ticks(axes.xaxis)
    return figure


def plot_growth(growth: Mapping[str, Curves]) -> Figure:
    figure = Figure(figsize=(_WIDTH, 3.8), layout="constrained")
    labels = {"side": "Side of the image, at stride 4", "stride": "Stride, on 224x224"}
    for axes, (name, curves) in zip(
        figure.subplots(1, 2, sharey=True), growth.items(), strict=True
    ):
        _draw_curves(
            axes, {method: curves[method] for method in reversed(growth["side"])}, labels[name]
        )
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure


def plot_roofline(detector: DetectorTime, roofs: Roofs) -> Figure:
    """Each layer, numbered as in the table, under the roofs. Its area is its share of the time."""
    figure = Figure(figsize=(_WIDTH, 5.5), layout="constrained")
    axes = figure.add_subplot(xscale="log", yscale="log", xlabel="FLOP a byte", ylabel="GFLOP/s")
    numbers, layers = zip(
        *((n, c) for n, c in enumerate(detector.layers, 1) if c.flops), strict=True
    )
    intensity = np.array([layer.needed_flops / layer.bytes for layer in layers])
    rate = np.array([layer.needed_flops / layer.seconds for layer in layers]) / 1e9
    share = np.array([layer.seconds for layer in layers]) / sum(c.seconds for c in layers)
    peak = roofs.flops[detector.precision] / 1e9
    ridges = [1e9 * peak / speed for speed in roofs.bandwidth.values()]
    left, right = min(*intensity, *ridges) / 2, max(*intensity, *ridges) * 1.5
    for (name, flops), style in zip(roofs.flops.items(), ("-", ":"), strict=False):
        label = f"{name} peak, {flops / 1e9:,.0f} GFLOP/s"
        start = flops / max(roofs.bandwidth.values())
        axes.plot([start, right], [flops / 1e9] * 2, style, color="black", label=label)
    for (name, speed), ridge, colour in zip(roofs.bandwidth.items(), ridges, _OTHERS, strict=False):
        label = f"{name} bandwidth, {speed / 1e9:,.0f} GB/s"
        axes.plot([left, ridge], [left * speed / 1e9, peak], color=colour, label=label)
    axes.scatter(intensity, rate, 15 + 1500 * share, _OURS, alpha=0.45, linewidths=0)
    axes.set(xlim=(left, right), ylim=(min(*rate, peak / 5) / 1.5, max(*rate, peak) * 1.3))
    for point, names in _neighbours(numbers, intensity, rate).items():
        axes.annotate(
            "\n".join(names), point, (0, -9), textcoords="offset points", ha="center", va="top"
        )
    axes.legend(loc="lower right")
    axes.grid(alpha=0.3)
    _plain_ticks(axes.xaxis, axes.yaxis)
    return figure


def plot_kernels(sweeps: Mapping[str, Sweep]) -> Figure:
    rows = -(-len(sweeps) // 2)
    figure = Figure(figsize=(_WIDTH, 3.4 * rows))
    # Fixed margins: a constrained layout of this many plots takes seconds.
    margin = 0.15 / rows
    figure.subplots_adjust(0.08, margin, 0.98, 1 - margin, wspace=0.22, hspace=0.36)
    for nth, (name, sweep) in enumerate(sweeps.items(), 1):
        axes = figure.add_subplot(rows, 2, nth, title=name)
        _draw_curves(axes, sweep.seconds, sweep.size_means)
        crowded = len(sweep.seconds) > 4
        axes.set_ylim(top=axes.get_ylim()[1] * (20 if crowded else 1))
        axes.legend(fontsize="x-small", loc="upper left" if crowded else "best", ncols=1 + crowded)
    return figure


def _draw_curves(axes: Axes, curves: Curves, size_means: str) -> None:
    axes.set(xscale="log", yscale="log", xlabel=size_means, ylabel="Time, ms")
    others = iter(_OTHERS)
    for (name, points), marker in zip(curves.items(), _MARKERS, strict=False):
        sizes, seconds = np.array(points).T
        colour = _COLOURS.get(name) or next(others)
        style = "--" if name in (ONE_AT_A_TIME, "reference", "ours on tensors") else "-"
        axes.plot(sizes, 1e3 * seconds, style + marker, color=colour, markersize=4, label=name)
    _plain_ticks(axes.xaxis, axes.yaxis)
    axes.set_xticks(sorted({size for points in curves.values() for size, _ in points}))
    axes.tick_params(labelsize="small")
    axes.grid(alpha=0.3)


def _plain_ticks(*logarithmic: Axis) -> None:
    for axis in logarithmic:
        low, high = sorted(axis.get_view_interval())
        axis.set_major_locator(ticker.LogLocator(subs=(1,) if high > 1000 * low else (1, 2, 5)))
        axis.set_major_formatter("{x:,g}")
        axis.set_minor_locator(ticker.NullLocator())


def _neighbours(numbers: Sequence[int], *xy: np.ndarray) -> dict[tuple[float, float], list[str]]:
    """Gather the labels of points that lie too close together to carry one each."""
    groups: dict[tuple[float, float], list[str]] = {}
    for number, x, y in zip(numbers, *xy, strict=True):
        near = (at for at in groups if np.hypot(np.log(x / at[0]), 2 * np.log(y / at[1])) < 0.12)
        groups.setdefault(next(near, (x, y)), []).append(str(number))
    return groups
