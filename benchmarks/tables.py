"""Prints pytest-benchmark JSON files as the Markdown tables of docs/benchmarks.md."""

import json
import sys
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

NOT_PEERS = {"ours", "ours on tensors", "reference", "filling"}


def load(paths):
    """{op: {case: {implementation: microseconds a call}}}, and {case: FLOPs}.

    A time is the median of a run's rounds, in the run where that was lowest.
    """
    times, flops = defaultdict(lambda: defaultdict(dict)), {}
    for path in paths:
        for run in json.loads(Path(path).read_text())["benchmarks"]:
            (op, case), details = run["group"].split(": ", 1), run["extra_info"]
            name, time = details["implementation"], run["stats"]["median"] / details["calls"] * 1e6
            times[op][case][name] = min(time, times[op][case].get(name, time))
            if "flops" in details:
                flops[case] = details["flops"]
    return times, flops


def figure(value):
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def ratio(times, peer, ours="ours"):
    return f"{figure(times[peer] / times[ours])}x" if peer in times else ""


def against_best(times):
    best = min(times.keys() - NOT_PEERS, key=times.get)
    return (
        figure(times["ours"]),
        f"{ratio(times, best)} {best}",
        ratio(times, "torchvision", "ours on tensors"),
    )


def table(title, headings, rows):
    if rows:
        lines = [
            "| " + " | ".join(row) + " |" for row in (headings, ["---"] * len(headings), *rows)
        ]
        print(f"\n### {title}\n", *lines, sep="\n")


def box_tables(times):
    by_threshold = defaultdict(list)
    for case, measured in times["nms"].items():
        by_threshold[case.split(" at ")[0]].append(measured)

    def worst(runs, peers, ours):
        ratios = [
            min(run[peer] for peer in peers) / run[ours] for run in runs if peers <= run.keys()
        ]
        return f"{figure(min(ratios))}x" if ratios else ""

    rows = []
    for case, runs in by_threshold.items():
        peers = runs[0].keys() - NOT_PEERS
        middle = runs[len(runs) // 2]
        torchvision = worst(runs, {"torchvision"}, "ours on tensors")
        rows.append(
            (
                case,
                figure(middle["ours"]),
                min(peers, key=middle.get),
                worst(runs, peers, "ours"),
                torchvision,
            )
        )
    table("NMS", ("Boxes", "Ours, us", "Best peer", "Against it", "Against torchvision"), rows)

    headings = "Case", "Ours, us", "Against the best peer", "Against torchvision"
    table(
        "NMS by class",
        headings,
        [(case, *against_best(t)) for case, t in times["batched_nms"].items()],
    )
    rows = [
        (case, *against_best(t), ratio(t, "ours", "filling"))
        for case, t in times["box_iou"].items()
    ]
    table("IoU", (*headings, "Time over filling the result"), rows)


def conv_table(times, flops):
    columns = {
        "unfold": ("conv NCHW", "unfold"),
        "NCHW": ("conv NCHW", "F.conv2d"),
        "channels_last": ("conv channels_last", "F.conv2d"),
        "With backward, NCHW": ("conv backward NCHW", "F.conv2d"),
        "With backward, channels_last": ("conv backward channels_last", "F.conv2d"),
    }
    layers = times["conv channels_last"]
    if not layers:
        return
    peak = flops["FMA"] / times["peak"]["FMA"]["ours"]
    rows = [
        (
            layer,
            figure(t["ours"]),
            f"{flops[layer] / t['ours'] / peak:.0%}",
            *(ratio(times[op][layer], peer) for op, peer in columns.values()),
        )
        for layer, t in layers.items()
    ]
    ratios = [[t[peer] / t["ours"] for t in times[op].values()] for op, peer in columns.values()]
    for name, summary in ("Geometric mean", geometric_mean), ("Worst", min):
        rows.append((f"**{name}**", "", "", *(f"**{figure(summary(r))}x**" for r in ratios)))
    table(
        "Convolution", ("Layer", "Ours, us", f"Share of {peak / 1e3:.0f} GFLOP/s", *columns), rows
    )


def main(paths):
    times, flops = load(paths)
    loop, batched, shared = "one window at a time", "batches of 256", "shared features"
    rows = [
        (case, figure(t[shared] / 1e3), ratio(t, loop, shared), ratio(t, batched, shared))
        for case, t in times["windows"].items()
    ]
    table(
        "Shared features",
        ("Network, scales", "Shared, ms", f"Against {loop}", f"Against {batched}"),
        rows,
    )
    box_tables(times)
    conv_table(times, flops)
    others = [
        ("iou_loss", "ours on tensors", "torchvision"),
        ("im2col", "ours", "F.unfold"),
        ("network", "ours", "F.conv2d"),
    ]
    rows = [
        (f"{op}: {case}", figure(t[ours]), f"{ratio(t, peer, ours)} {peer}")
        for op, ours, peer in others
        for case, t in times[op].items()
    ]
    table("Losses, columns and whole networks", ("Case", "Ours, us", "Against"), rows)


if __name__ == "__main__":
    main(sys.argv[1:])
