"""Runs the suite, then rewrites the results file, the tables in docs/ and the README's chart."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import chart, results, tables

ROOT = Path(__file__).parents[1]
START, END = "<!-- generated -->", "<!-- end of generated -->"
AVX2 = {"FACEDET_FAST_ISA": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}
QUICK = "--benchmark-max-time=0.02", "--benchmark-min-rounds=3"
# pytest's arguments, and additions to the environment.
RUNS = [
    (
        (
            "benchmarks",
            "--ignore=benchmarks/test_sweep.py",
            "--benchmark-max-time=0.1",
            "--benchmark-min-rounds=2",
        ),
        {},
    ),
    (("benchmarks/test_sweep.py", *QUICK), {}),
    (("benchmarks/test_sweep.py", *QUICK, "--threads=1"), {}),
    (
        (
            "benchmarks/test_sweep.py",
            "benchmarks/test_conv.py",
            "benchmarks/test_detector.py",
            *QUICK,
            "-k",
            "not (commands or each_kind or yunet)",
        ),
        AVX2,
    ),
]


def run_suite(arguments, environment, extra):
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "run.json")
        quiet = "-q", "--benchmark-quiet", f"--benchmark-json={saved}"
        command = [sys.executable, "-m", "pytest", *arguments, *quiet, *extra]
        subprocess.run(command, cwd=ROOT, env=os.environ | environment, check=True)
        return json.loads(saved.read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to pytest.")
    parser.add_argument(
        "--runs", nargs="*", type=Path, help="take these saved runs, and time nothing"
    )
    arguments, extra = parser.parse_known_args()
    if arguments.runs is None:
        from facedet_fast import instruction_sets

        possible = [run for run in RUNS if not run[1] or instruction_sets()[0] == "avx512"]
        runs = [run_suite(*run, extra) for run in possible]
    else:
        runs = [json.loads(path.read_text()) for path in arguments.runs]
    measured = results.update(runs) if runs else results.read()
    page = ROOT / "docs/benchmarks.md"
    before, _, rest = page.read_text().partition(START)
    page.write_text(
        f"{before}{START}\n\n{tables.render(measured)}\n\n{END}{rest.partition(END)[2]}"
    )
    chart.draw(measured["us"], ROOT / "docs/speed.svg")


if __name__ == "__main__":
    main()
