"""Gets everything out of a GPU in one offline run: builds, tests, tunes and benchmarks.

Writes results.json, which names the card and the commit, and one log for each step. The tuning
stage also enters the card's fastest tiles in kernels/tuned.json.
"""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
PYTEST = [sys.executable, "-m", "pytest", "-q", "-rfEs", "--tb=short", "-p", "no:cacheprovider"]
TUNED = ROOT / "kernels" / "tuned.json"
CORES = len(os.sched_getaffinity(0))

# The most seconds for each stage, so that a slow one cannot starve the next.
LIMITS = {"build": 120, "tests": 180, "tuning": 60, "benchmarks": 180}
# The slowest to start come last, where running out of time loses least.
TIMED_FILES = {
    "tuning": ["tuning"],
    "benchmarks": ["nms", "conv", "iou", "box_ops", "inference", "detector"],
}
# The CPU's kernels, and the compilers' reports, are tested without a GPU.
GPU_TESTS = "(triton or cuda or gpu or kernels) and not (test_compiled or shim or sanitizers)"
# The CPU shim needs no sanitizer for GPUs, and the largest cases would take minutes under one.
SANITIZED_TESTS = "not (shim or sanitizers or need_a_gpu or billion or beyond_32_bits)"
SANITIZED_FILES = {
    "memcheck": ["nms", "iou", "window"],
    "racecheck": ["nms"],
    "synccheck": ["nms"],
}

Record = dict[str, Any]


@dataclass
class Step:
    name: str
    command: list[str]
    environment: dict[str, str] | None = None


def run(step: Step, output: Path, deadline: float | None) -> Record:
    started = time.monotonic()
    with (output / f"{step.name}.log").open("w") as log:
        try:
            process = subprocess.Popen(
                step.command,
                cwd=ROOT,
                env=os.environ | (step.environment or {}),
                stdout=log,
                stderr=subprocess.STDOUT,
                process_group=0,
            )
        except FileNotFoundError:
            status = f"{step.command[0]} not found"
        else:
            status = wait(process, deadline)
    seconds = round(time.monotonic() - started)
    print(f"{step.name}: {status} ({seconds} s)", flush=True)
    return {"name": step.name, "status": status, "seconds": seconds}


def wait(process: subprocess.Popen, deadline: float | None) -> str:
    try:
        code = process.wait(deadline and max(deadline - time.monotonic(), 0))
    except subprocess.TimeoutExpired:
        # Interrupted, pytest still reports and saves what it has finished.
        os.killpg(process.pid, signal.SIGINT)
        try:
            process.wait(5)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
        return "timed out"
    return {0: "passed", 1: "failed"}.get(code, "crashed")


def training_step(dry_run: bool, folder: Path) -> Step:
    """A few steps of `train`, on pictures whose one face is a white rectangle."""
    folder.mkdir(exist_ok=True)
    picture = Image.new("RGB", (320, 240))
    picture.paste("white", (100, 60, 180, 160))
    names = [f"{nth}.png" for nth in range(4)]
    for name in names:
        picture.save(folder / name)
    labels = folder / "labels.txt"
    labels.write_text("".join(f"{name}\n1\n100 60 80 100\n" for name in names))
    command = [sys.executable, "-m", "facedet_fast", "train", str(labels), str(folder)]
    command += ["--out", str(folder / "run" / "weights"), "--overwrite", "--rounds", "2"]
    # On a GPU, enough steps for a shape to come again and be replayed.
    steps, device = ("2", "cpu") if dry_run else ("20", "cuda")
    return Step("train", [*command, "--steps", steps, "--device", device])


def benchmark_files(stage: str) -> list[str]:
    return [f"benchmarks/gpu/test_{name}.py" for name in TIMED_FILES[stage]]


def spread(workers: int) -> list[str]:
    return [*PYTEST, "-v", "-v", "-n", str(max(workers, 1)), "--dist", "worksteal"]


def warm_up_steps(stages: list[str]) -> list[Step]:
    """Compiling is slow. These fill the caches on many cores, for timings that must run alone."""
    files = [path for stage in TIMED_FILES if stage in stages for path in benchmark_files(stage)]
    environment = {"FACEDET_WARM_UP": "1", "OMP_NUM_THREADS": "2"}
    return [Step("warm-up", [*spread(CORES // 2), *files], environment)] if files else []


def test_steps(dry_run: bool) -> list[Step]:
    folders = [
        f"tests/{name}"
        for name in ("kernels", "ops", "windows", "inference", "detector", "training")
    ]
    command = [*spread(CORES // 2), *folders, "-k", GPU_TESTS]
    tests = Step("tests", command, {"OMP_NUM_THREADS": "2"})
    if dry_run:
        return [tests]
    # With torch's cache, an access past a tensor's end would land in memory that is allocated.
    uncached = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    sanitized = [
        Step(
            f"{tool}-{name}",
            [
                *("compute-sanitizer", "--tool", tool, "--error-exitcode", "1"),
                *(*PYTEST, "-v", f"tests/kernels/test_{name}_kernels.py", "-k", SANITIZED_TESTS),
            ],
            uncached,
        )
        for tool, names in SANITIZED_FILES.items()
        for name in names
    ]
    # Without the module, its tests would be skipped and the run would look clean.
    built = Step("cuda-module", [sys.executable, "-c", "import facedet_fast._cuda"])
    return [built, tests, *sanitized]


def run_timed(
    stage: str, output: Path, deadline: float | None
) -> tuple[list[Record], list[Record]]:
    """The steps and the timings. After a crash, a new process goes on with the next test."""
    journal = output / f"{stage}.jsonl"
    journal.write_text("")
    command = [*PYTEST, "--benchmark-quiet", *benchmark_files(stage)]
    steps: list[Record] = []
    records: list[Record] = []
    while True:
        name = f"{stage}-{len(steps) + 1}" if steps else stage
        steps.append(run(Step(name, command, {"FACEDET_JOURNAL": str(journal)}), output, deadline))
        before, records = records, list(map(json.loads, journal.read_text().splitlines()))
        if steps[-1]["status"] != "crashed" or records == before:
            return steps, [record for record in records if "us" in record]


def with_winners(known: Record, architecture: str, timings: list[Record]) -> Record:
    """`known`, with the fastest implementation of each case entered for `architecture`."""
    tables: Record = {}
    for timing in sorted(timings, key=lambda timing: -timing["us"]):
        tables.setdefault(timing["tunes"], {})[timing["case"]] = timing["implementation"]
    return known | {architecture: tables}


def save(record: Record, path: Path) -> None:
    """As JSON, with each tile on one line."""
    text = json.dumps(record, indent=1, sort_keys=True)
    path.write_text(
        re.sub(r"\[[\w\s,]+\]", lambda row: json.dumps(json.loads(row[0])), text) + "\n"
    )


def compare(timings: list[Record]) -> list[Record]:
    """Each of our timings beside each peer for which it has a target."""
    by_name = {(timing["case"], timing["implementation"]): timing for timing in timings}
    return [
        {
            "case": ours["case"],
            "implementation": ours["implementation"],
            "us": round(ours["us"], 1),
            "gpu_us": round(ours["gpu_us"], 1),
            "peer": name,
            "peer_us": round(peer["us"], 1),
            "peer_gpu_us": round(peer["gpu_us"], 1),
            "ratio": round(peer["us"] / ours["us"], 2),
            "target": target,
            "met": peer["us"] / ours["us"] >= target,
        }
        for ours in timings
        for name, target in (ours["targets"] or {}).items()
        if (peer := by_name.get((ours["case"], name)))
    ]


def current_commit() -> str | None:
    command = ["git", "describe", "--always", "--dirty"]
    try:
        return subprocess.check_output(command, cwd=ROOT, text=True).strip()
    except (OSError, subprocess.CalledProcessError):
        return None


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=ROOT / "build" / "gpu-check")
    parser.add_argument("--commit", help="needed where the tree is not a git checkout")
    parser.add_argument("--stages", nargs="+", choices=LIMITS, default=list(LIMITS))
    for stage, seconds in LIMITS.items():
        parser.add_argument(f"--{stage}-seconds", type=int, default=seconds, metavar="LIMIT")
    parser.add_argument(
        "--dry-run", action="store_true", help="use Triton's interpreter and tiny benchmarks"
    )
    arguments = parser.parse_args()
    arguments.commit = arguments.commit or current_commit()
    if not arguments.commit:
        parser.error("git cannot name the commit: pass --commit")
    if not arguments.dry_run and not torch.cuda.is_available():
        parser.error("torch sees no GPU: use --dry-run to rehearse without one")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    dry_run, output = arguments.dry_run, arguments.output.resolve()
    output.mkdir(parents=True, exist_ok=True)
    if dry_run:
        os.environ.update(TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="", FACEDET_DRY_RUN="1")

    card = "none: a dry run" if dry_run else torch.cuda.get_device_name()

    side_by_side = {
        "build": [Step("build", [sys.executable, "setup.py", "build_ext", "--inplace"])],
        "tests": [
            *test_steps(dry_run),
            *warm_up_steps(arguments.stages),
            training_step(dry_run, output / "train"),
        ],
    }
    steps: list[Record] = []
    rows: list[Record] = []
    for stage in filter(arguments.stages.__contains__, LIMITS):
        deadline = None if dry_run else time.monotonic() + getattr(arguments, f"{stage}_seconds")
        if stage in side_by_side:
            with ThreadPoolExecutor(CORES) as pool:
                jobs = [pool.submit(run, step, output, deadline) for step in side_by_side[stage]]
            steps += [job.result() for job in jobs]
            continue
        attempts, timings = run_timed(stage, output, deadline)
        steps += attempts
        if stage == "benchmarks":
            rows = compare(timings)
            continue
        architecture = "none" if dry_run else "sm_{}{}".format(*torch.cuda.get_device_capability())
        winners = with_winners(json.loads(TUNED.read_text()), architecture, timings)
        save(winners, output / TUNED.name)
        if not dry_run:
            save(winners, TUNED)

    results = {
        "card": card,
        "commit": arguments.commit,
        "versions": {name: metadata.version(name) for name in ("torch", "torchvision", "triton")},
        "steps": steps,
        "comparisons": rows,
    }
    (output / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    if not dry_run:
        line = "Missed {case}: {implementation} {us} us, {ratio}x {peer}, target {target}x"
        print(*(line.format(**row) for row in rows if not row["met"]), sep="\n")
    print(f"{len(rows)} comparisons in {output / 'results.json'}")
    return any(step["status"] != "passed" for step in steps)


if __name__ == "__main__":
    sys.exit(main())
