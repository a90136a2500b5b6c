"""A results file for each instruction set: every benchmark's time, and the machine."""

import json
import subprocess
from collections import defaultdict
from importlib import metadata
from pathlib import Path

FOLDER = Path(__file__).with_name("measured")
PACKAGES = ["torch", "torchvision", "numpy", "opencv-python-headless", "onnxruntime", "openvino"]
PACKAGES += ["powerboxes", "lsnms", "cython_bbox", "pycocotools"]


def read_all():
    """By instruction set: {"machine": ..., "flops": {case: n}, "us": {op: {case: {name: time}}}}"""
    return {path.stem: json.loads(path.read_text()) for path in sorted(FOLDER.glob("*.json"))}


def update(instruction_set, runs):
    """Replace the groups that pytest-benchmark's JSON `runs` hold, and keep the others.

    A time is the median of a run's rounds, in the run where that was lowest.
    """
    results = read_all().get(instruction_set, {"flops": {}, "us": {}})
    fresh = defaultdict(dict)
    for run in runs:
        for benchmark in run["benchmarks"]:
            details = benchmark["extra_info"]
            op, case = benchmark["group"].split(": ", 1)
            time = float(f"{benchmark['stats']['median'] / details['calls'] * 1e6:.4g}")
            times = fresh[f"{op}{details.get('conditions', '')}", case]
            times[details["implementation"]] = min(time, times.get(details["implementation"], time))
            if "flops" in details:
                results["flops"][case] = details["flops"]
    for (op, case), times in fresh.items():
        results["us"].setdefault(op, {})[case] = times
    machine, installed = (
        runs[-1]["machine_info"],
        {d.name: d.version for d in metadata.distributions()},
    )
    results["machine"] = {
        "commit": subprocess.getoutput("git rev-parse --short HEAD"),
        "cpu": machine["cpu"]["brand_raw"],
        "cores": machine["cpu"]["count"],
        "Python": machine["python_version"],
        **{name: installed[name] for name in PACKAGES if name in installed},
    }
    (FOLDER / f"{instruction_set}.json").write_text(json.dumps(results, indent=1) + "\n")
