"""A results file as a page of Markdown tables."""

from collections import defaultdict
from statistics import geometric_mean

NOT_PEERS = {"ours", "ours on tensors", "reference", "filling"}
RUNTIMES = "ONNX Runtime", "OpenVINO"
TITLES = {"avx512": "AVX-512", "avx2": "AVX2"}
# Column: op, and peer.
CONV_COLUMNS = {
    "unfold": ("conv NCHW", "unfold"),
    "NCHW": ("conv NCHW", "F.conv2d"),
    "channels_last": ("conv channels_last", "F.conv2d"),
    "With backward, NCHW": ("conv backward NCHW", "F.conv2d"),
    "With backward, channels_last": ("conv backward channels_last", "F.conv2d"),
}


def best_peer(times):
    return min(times.keys() - NOT_PEERS, key=times.get)


def against(times, peers):
    return min(times[peer] for peer in peers) / times["ours"]


def figure(value):
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def ratio(times, peer, ours="ours"):
    return f"{figure(times[peer] / times[ours])}x" if peer in times else ""


def against_best(times):
    best = best_peer(times)
    return (
        figure(times["ours"]),
        f"{ratio(times, best)} {best}",
        ratio(times, "torchvision", "ours on tensors"),
    )


def table(title, headings, rows):
    lines = ["| " + " | ".join(row) + " |" for row in (headings, ["---"] * len(headings), *rows)]
    return "\n".join([f"### {title}\n", *lines]) if rows else ""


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
    yield table(
        "NMS", ("Boxes", "Ours, us", "Best peer", "Against it", "Against torchvision"), rows
    )

    headings = "Case", "Ours, us", "Against the best peer", "Against torchvision"
    yield table(
        "NMS by class",
        headings,
        [(case, *against_best(t)) for case, t in times["batched_nms"].items()],
    )
    rows = [
        (case, *against_best(t), ratio(t, "ours", "filling"))
        for case, t in times["box_iou"].items()
    ]
    yield table("IoU", (*headings, "Time over filling the result"), rows)


def conv_tables(times, flops):
    def summary(label, function):
        ratios = (
            [t[peer] / t["ours"] for t in times[op].values()] for op, peer in CONV_COLUMNS.values()
        )
        return (
            f"**{label}**",
            "",
            "",
            *(f"**{figure(function(r))}x**" for r in ratios),
        )

    peak = flops["FMA"] / times["peak"]["FMA"]["ours"]
    rows = [
        (
            layer,
            figure(t["ours"]),
            f"{flops[layer] / t['ours'] / peak:.0%}",
            *(ratio(times[op][layer], peer) for op, peer in CONV_COLUMNS.values()),
        )
        for layer, t in times["conv channels_last"].items()
    ]
    rows += summary("Geometric mean", geometric_mean), summary("Worst", min)
    headings = "Layer", "Ours, us", f"Share of {peak / 1e3:.0f} GFLOP/s", *CONV_COLUMNS
    yield table("Convolution", headings, rows)


def detector_tables(times):
    cases = dict(
        sorted(times["detector"].items(), key=lambda item: (len(item[0].split(",")[0]), item[0]))
    )

    def cell(measured, name):
        if name not in measured:
            return ""
        return figure(measured[name] / 1e3) + (
            "" if "ours" in name else f" ({ratio(measured, name)})"
        )

    names = dict.fromkeys(name for measured in cases.values() for name in measured)
    rows = [(name, *(cell(t, name) for t in cases.values())) for name in names]
    yield table("The detector, in ms, with our speed-up", ("", *cases), rows)
    kinds = next(iter(times["images"].values()), ())
    rows = [
        (size, *(figure(t[kind] / 1e3) for kind in kinds)) for size, t in times["images"].items()
    ]
    yield table("The detector on each kind of image, in ms", ("Size", *kinds), rows)
    rows = [
        (name, figure(time / 1e3)) for t in times["commands"].values() for name, time in t.items()
    ]
    yield table("Commands, from start to exit", ("Command", "ms"), rows)
    rows = [
        (case, figure(t["ours"] / 1e3), ratio(t, "OpenCV")) for case, t in times["folders"].items()
    ]
    headings = "Files", "Ours, ms", "Against an OpenCV script"
    yield table("A folder of 12-megapixel photographs, from start to exit", headings, rows)
    peers = "warpAffine", "fit and warpAffine", "fit, resize and warpAffine"
    rows = [
        (case, figure(t["ours"]), *(ratio(t, peer) for peer in peers))
        for case, t in times["align_faces"].items()
    ]
    yield table("align_faces, against OpenCV", ("Faces", "Ours, us", *peers), rows)


def inference_tables(times):
    """A row for each network. Its cases are as "resnet18, batch 8, 2 threads"."""
    networks = defaultdict(dict)
    for case, t in times["inference"].items():
        name, conditions = case.split(", ", 1)
        networks[name][conditions] = t
    if not networks:
        return
    columns = list(next(iter(networks.values())))

    def row(label, some):
        def mean(peers, columns):
            cases = [network[column] for network in some for column in columns]
            ratios = [against(t, peers) for t in cases if t.keys() >= set(peers)]
            return f"{figure(geometric_mean(ratios))}x" if ratios else ""

        return (
            label,
            figure(some[0][columns[0]]["ours"] / 1e3) if len(some) == 1 else "",
            *(mean(RUNTIMES, [column]) for column in columns),
            mean(["eager torch"], columns),
            mean(["torch.compile"], columns),
        )

    rows = [row(name, [network]) for name, network in networks.items()]
    rows.append(row("**Geometric mean**", list(networks.values())))
    headings = "Network", f"Ours at {columns[0]}, ms", *columns, "Eager torch", "torch.compile"
    title = "optimize_for_inference, against the better of ONNX Runtime and OpenVINO"
    yield table(title, headings, rows)


def rotated_and_merging_tables(times):
    def row(op, case, t):
        peer = best_peer(t) if t.keys() - NOT_PEERS else None
        return f"{op}: {case}", figure(t["ours"]), f"{ratio(t, peer)} {peer}" if peer else ""

    ops = "rotated_iou", "rotated_nms", "merge_boxes", "nms_ios"
    rows = [row(op, case, t) for op in ops for case, t in times[op].items()]
    yield table("Rotated boxes and merging", ("Case", "Ours, us", "Against the best peer"), rows)


def busy_tables(times):
    shares = defaultdict(dict)
    for case, t in times["busy"].items():
        job, load = case.split("; ")
        shares[job][load] = figure(t["one thread"] / t["default"])
    loads = next(iter(shares.values()), ())
    rows = [(job, *by_load.values()) for job, by_load in shares.items()]
    yield table("Busy cores: the default's throughput over one thread's", ("Job", *loads), rows)


def sweep_tables(times):
    ratios = defaultdict(lambda: defaultdict(list))
    for op, cases in times.items():
        for case, t in cases.items() if op.startswith("sweep") else ():
            name, size, dtype = case.split("; ")
            column = "bfloat16" if dtype == "bfloat16" and size != "tiny" else size
            ratios[name][column].append(t["torch"] / t["ours on tensors"])

    def span(values):
        return f"{figure(min(values))}x to {figure(max(values))}x" if values else ""

    columns = "tiny", "usual", "tenfold", "bfloat16"
    rows = [
        (name, *(span(by_size[column]) for column in columns)) for name, by_size in ratios.items()
    ]
    headings = "Op", "Tiny", "Usual", "Tenfold", "Usual and tenfold in bfloat16"
    yield table("The sweep, against torch and torchvision", headings, rows)


def other_tables(times):
    loop, batched, shared = "one window at a time", "batches of 256", "shared features"
    rows = [
        (case, figure(t[shared] / 1e3), ratio(t, loop, shared), ratio(t, batched, shared))
        for case, t in times["windows"].items()
    ]
    headings = "Network, scales", "Shared, ms", f"Against {loop}", f"Against {batched}"
    yield table("Shared features", headings, rows)
    others = [
        ("iou_loss", "ours on tensors", "torchvision"),
        ("rotated_loss", "ours on tensors", "reference"),
        ("im2col", "ours", "F.unfold"),
        ("network", "ours", "F.conv2d"),
        ("evaluate", "ours", "pycocotools"),
    ]
    rows = [
        (f"{op}: {case}", figure(t[ours]), f"{ratio(t, peer, ours)} {peer}")
        for op, ours, peer in others
        for case, t in times[op].items()
    ]
    yield table(
        "Losses, columns, swapped networks and evaluation", ("Case", "Ours, us", "Against"), rows
    )


def render(instruction_set, results):
    times, machine = defaultdict(dict, results["us"]), dict(results["machine"])
    hardware = f"{machine.pop('cores')} cores of an {machine.pop('cpu')}"
    commit = machine.pop("commit")
    versions = ", ".join(f"{name} {version}" for name, version in machine.items())
    parts = [
        f"# Times with {TITLES.get(instruction_set, instruction_set)}",
        f"Measured at commit {commit} on {hardware}, with {versions}.",
        "[The benchmarks](benchmarks.md) give the method, and the command that writes this page.",
        *detector_tables(times),
        *busy_tables(times),
        *inference_tables(times),
        *box_tables(times),
        *rotated_and_merging_tables(times),
        *conv_tables(times, results["flops"]),
        *other_tables(times),
        *sweep_tables(times),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"
