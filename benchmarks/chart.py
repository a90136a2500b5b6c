"""The README's chart: how many times faster than the fastest peer each job is."""

from statistics import geometric_mean

import matplotlib as mpl
from matplotlib.figure import Figure

from benchmarks.tables import RUNTIMES, against, best_peer


def headline_ratios(times):
    """{job: (ratio, the fastest peer)}"""

    def against_best(measured):
        return measured[best_peer(measured)] / measured["ours"], best_peer(measured)

    def detector(*engines):
        measured = times["detector"]["640x480, 1 thread"]
        engine = min(engines, key=lambda name: measured[f"YuNet-n, {name}"])
        return measured[f"YuNet-n, {engine}"] / measured["ours"], f"YuNet-n in {engine}"

    def convolution(layout):
        layers = times[f"conv {layout}"].values()
        return geometric_mean(t["F.conv2d"] / t["ours"] for t in layers), "F.conv2d"

    windows = times["windows"]["demo, five full-size passes"]
    return {
        "NMS, 12,005 clustered boxes": against_best(times["nms"]["12,005 clustered at 0.45"]),
        "12,005 windows": (
            windows["batches of 256"] / windows["shared features"],
            "torch in batches",
        ),
        "IoU, 1,000 x 1,000": against_best(times["box_iou"]["1,000 x 1,000"]),
        "Faces in 640x480, against a pipeline": detector("OpenCV"),
        "Faces, against a bare network": detector("ONNX Runtime", "OpenVINO"),
        "A folder of 12-megapixel JPEGs": (
            against(times["folders"]["24 JPG files, faces from 12 pixels"], ["OpenCV"]),
            "YuNet-n in OpenCV",
        ),
        "Whole networks": (
            geometric_mean(against(t, RUNTIMES) for t in times["inference"].values()),
            "the better of ONNX Runtime and OpenVINO",
        ),
        "Convolution, NCHW": convolution("NCHW"),
        "Convolution, channels_last": convolution("channels_last"),
    }


def draw(times, path):
    ratios = headline_ratios(times)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "facedet_fast", "font.size": 10}):
        figure = Figure((8, 3.6), layout="constrained")
        axes = figure.add_subplot(xscale="log", xlim=(1, 200), xlabel="Times faster")
        bars = axes.barh(list(ratios), [ratio for ratio, _ in ratios.values()], color="#2a7ab9")
        axes.bar_label(bars, [f"{ratio:.1f}x {peer}" for ratio, peer in ratios.values()], padding=4)
        axes.set_xticks([1, 2, 5, 10, 20, 50], ["1", "2", "5", "10", "20", "50"])
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(path, metadata={"Date": None, "Creator": None})
