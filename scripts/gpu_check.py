"""Gets everything out of a GPU in one offline run: builds, tests, sanitizes and benchmarks.

Writes results.json, which names the card and the commit, and one log for each step.
"""

import argparse
import json
import os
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
PYTEST = [sys.executable, "-m", "pytest", "-q", "-rfEs", "-p", "no:cacheprovider"]

# Seconds from the start by which each stage must end, so that a slow one cannot starve the next.
DEADLINES = {"build": 100, "tests": 300, "benchmarks": 460}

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
    return "failed" if code else "passed"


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
    return Step("train", [*command, "--steps", "2", "--device", "cpu" if dry_run else "cuda"])


def test_steps(dry_run: bool) -> list[Step]:
    files = [
        path
        for folder in ("kernels", "ops", "windows")
        for path in sorted((ROOT / "tests" / folder).glob("test_*.py"))
        if path.name != "test_compiled.py"
    ]
    files.append(ROOT / "tests" / "detector" / "test_gpu_runner.py")
    steps = [Step(f"{path.parent.name}-{path.stem}", [*PYTEST, str(path)]) for path in files]
    if dry_run:
        return steps
    # With torch's cache, an access past a tensor's end would land in memory that is allocated.
    uncached = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    sanitized = [
        Step(
            f"{tool}-{name}",
            [
                *("compute-sanitizer", "--tool", tool, "--error-exitcode", "1"),
                *(*PYTEST, f"tests/kernels/test_{name}_kernels.py", "-k", SANITIZED_TESTS),
            ],
            uncached,
        )
        for tool, names in SANITIZED_FILES.items()
        for name in names
    ]
    # Without the module, its tests would be skipped and the run would look clean.
    built = Step("cuda-module", [sys.executable, "-c", "import facedet_fast._cuda"])
    # Compiling is slow, and the caches that this fills spare the benchmarks' stage most of it.
    compiled = [
        Step(
            f"compile-detector-{batch}",
            [*PYTEST, "benchmarks/gpu/test_detector.py", "--benchmark-disable", "-k", f"[{batch}-"],
        )
        for batch in (1, 32)
    ]
    return [built, *compiled, *sanitized, *steps]


def compare(benchmarks: list[Record]) -> list[Record]:
    """Each of our timings beside each peer for which it has a target."""
    microseconds = {
        (entry["group"], entry["extra_info"]["implementation"]): (
            1e6 * entry["stats"]["median"] / entry["extra_info"]["calls"]
        )
        for entry in benchmarks
    }
    rows = []
    for entry in benchmarks:
        case, ours = entry["group"], entry["extra_info"]["implementation"]
        for peer, target in entry["extra_info"]["targets"].items():
            if (case, peer) in microseconds:
                ratio = microseconds[case, peer] / microseconds[case, ours]
                rows.append(
                    {
                        "case": case,
                        "implementation": ours,
                        "us": round(microseconds[case, ours], 1),
                        "peer": peer,
                        "peer_us": round(microseconds[case, peer], 1),
                        "ratio": round(ratio, 2),
                        "target": target,
                        "met": ratio >= target,
                    }
                )
    return rows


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
    parser.add_argument("--stages", nargs="+", choices=DEADLINES, default=list(DEADLINES))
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
    started = time.monotonic()
    arguments = parse_arguments()
    dry_run, output = arguments.dry_run, arguments.output.resolve()
    output.mkdir(parents=True, exist_ok=True)
    if dry_run:
        os.environ.update(TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="", FACEDET_DRY_RUN="1")

    timings = output / "benchmarks.json"
    timings.unlink(missing_ok=True)
    benchmarks = [*PYTEST, "benchmarks/gpu", f"--benchmark-json={timings}"]
    stages = {
        "build": [Step("build", [sys.executable, "setup.py", "build_ext", "--inplace"])],
        "tests": [*test_steps(dry_run), training_step(dry_run, output / "train")],
        "benchmarks": [Step("benchmarks", benchmarks)],
    }
    steps: list[Record] = []
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for stage in filter(arguments.stages.__contains__, stages):
            deadline = None if dry_run else started + DEADLINES[stage]
            jobs = [pool.submit(run, step, output, deadline) for step in stages[stage]]
            steps += [job.result() for job in jobs]

    saved = timings.read_text() if timings.exists() else ""
    rows = compare(json.loads(saved)["benchmarks"]) if saved else []
    results = {
        "card": "none: a dry run" if dry_run else torch.cuda.get_device_name(),
        "commit": arguments.commit,
        "versions": {name: metadata.version(name) for name in ("torch", "torchvision", "triton")},
        "steps": steps,
        "comparisons": rows,
    }
    (output / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    if not dry_run:
        for row in rows:
            line = "{case}: {implementation} {us} us, {ratio}x {peer}, target {target}x"
            print(line.format(**row), "" if row["met"] else "MISSED")
    print(f"{len(rows)} comparisons in {output / 'results.json'}")
    return any(step["status"] != "passed" for step in steps)


if __name__ == "__main__":
    sys.exit(main())
