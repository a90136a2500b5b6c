"""The README's chart: how many times faster than the fastest peer each job is."""

from statistics import geometric_mean

import matplotlib as mpl
from matplotlib.figure import Figure

from benchmarks.tables import RUNTIMES, TITLES, against, best_peer

COLOURS = {"avx512": "#2a7ab9", "avx2": "#9cc3e0"}
BAR_HEIGHT = 0.42


def against_best(case):
    def compare(cases):
        peer = best_peer(cases[case])
        return against(cases[case], [peer]), peer

    return compare


def against_yunet(*engines):
    def compare(cases):
        measured = cases["640x480, 1 thread"]
        engine = min(engines, key=lambda name: measured[f"YuNet-n, {name}"])
        return against(measured, [f"YuNet-n, {engine}"]), f"YuNet-n in {engine}"

    return compare


def mean_against(peers, name):
    return lambda cases: (geometric_mean(against(t, peers) for t in cases.values()), name)


def windows(cases):
    measured = cases["demo, five full-size passes"]
    return measured["batches of 256"] / measured["shared features"], "torch in batches"


def folder(cases):
    return against(cases["24 JPG files, faces from 12 pixels"], ["OpenCV"]), "YuNet-n in OpenCV"


# Each job's op, and how its cases give a ratio and a peer.
JOBS = {
    "NMS, 12,005 clustered boxes": ("nms", against_best("12,005 clustered at 0.45")),
    "12,005 windows": ("windows", windows),
    "IoU, 1,000 x 1,000": ("box_iou", against_best("1,000 x 1,000")),
    "Faces in 640x480, against a pipeline": ("detector", against_yunet("OpenCV")),
    "Faces, against a bare network": ("detector", against_yunet(*RUNTIMES)),
    "A folder of 12-megapixel JPEGs": ("folders", folder),
    "Whole networks": ("inference", mean_against(RUNTIMES, "ONNX Runtime or OpenVINO")),
    "Convolution, NCHW": ("conv NCHW", mean_against(["F.conv2d"], "F.conv2d")),
    "Convolution, channels_last": ("conv channels_last", mean_against(["F.conv2d"], "F.conv2d")),
}


def draw(times_by_instruction_set, path):
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "facedet_fast", "font.size": 9}):
        figure = Figure((8, 4.6), layout="constrained")
        axes = figure.add_subplot(xscale="log", xlim=(1, 200), xlabel="Times faster")
        for nth, (name, colour) in enumerate(COLOURS.items()):
            times = times_by_instruction_set.get(name, {})
            rows = {
                row + (nth - 0.5) * BAR_HEIGHT: compare(times[op])
                for row, (op, compare) in enumerate(JOBS.values())
                if op in times
            }
            ratios = [ratio for ratio, _ in rows.values()]
            bars = axes.barh(list(rows), ratios, BAR_HEIGHT, color=colour, label=TITLES[name])
            labels = [f"{ratio:.1f}x {peer}" for ratio, peer in rows.values()]
            axes.bar_label(bars, labels, padding=4)
        axes.set_yticks(range(len(JOBS)), list(JOBS))
        axes.set_xticks([1, 2, 5, 10, 20, 50], ["1", "2", "5", "10", "20", "50"])
        axes.invert_yaxis()
        axes.legend(loc="lower right", frameon=False)
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(path, metadata={"Date": None, "Creator": None})
