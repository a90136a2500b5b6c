"""Runs the suite, and rewrites its results file, docs/times-*.md and the README's chart."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import chart, results, tables
from facedet_fast import get_instruction_set

ROOT = Path(__file__).parents[1]
QUICK = "--benchmark-max-time=0.02", "--benchmark-min-rounds=3"
# pytest's arguments.
RUNS = [
    (
        "benchmarks",
        "--ignore=benchmarks/test_sweep.py",
        "--benchmark-max-time=0.1",
        "--benchmark-min-rounds=2",
    ),
    ("benchmarks/test_sweep.py", *QUICK),
    ("benchmarks/test_sweep.py", *QUICK, "--threads=1"),
]


def run_suite(arguments, extra):
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "run.json")
        quiet = "-q", "--benchmark-quiet", f"--benchmark-json={saved}"
        command = [sys.executable, "-m", "pytest", *arguments, *quiet, *extra]
        subprocess.run(command, cwd=ROOT, check=True)
        return json.loads(saved.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to pytest.")
    parser.add_argument(
        "--runs", nargs="*", type=Path, help="take these saved runs, and time nothing"
    )
    arguments, extra = parser.parse_known_args()
    if arguments.runs is None:
        runs = [run_suite(run, extra) for run in RUNS]
    else:
        runs = [json.loads(path.read_text()) for path in arguments.runs]
    if runs:
        results.update(get_instruction_set(), runs)
    measured = results.read_all()
    for name, one in measured.items():
        (ROOT / f"docs/times-{name}.md").write_text(tables.render(name, one))
    chart.draw({name: one["us"] for name, one in measured.items()}, ROOT / "docs/speed.svg")


if __name__ == "__main__":
    main()
