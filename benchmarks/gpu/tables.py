"""Keeps the results of `scripts/gpu_check.py`, and rewrites the tables of docs/gpu.md from them."""

import argparse
import json
import shutil
from collections import defaultdict
from pathlib import Path

from benchmarks.tables import figure, table

RESULTS = Path(__file__).with_name("results.json")
PAGE = Path(__file__).parents[2] / "docs" / "gpu.md"
START, END = "<!-- generated -->", "<!-- end of generated -->"
CONV = "conv2d_unfold, "


def ratio(row):
    text = f"{figure(row['ratio'])}x"
    return text if row["met"] else f"**{text}**"


def op_table(cases):
    rows = [
        (case, figure(peers[0]["us"]), ", ".join(f"{ratio(row)} {row['peer']}" for row in peers))
        for case, peers in cases.items()
        if not case.startswith(CONV)
    ]
    return table("Boxes and networks", ("Case", "Ours, us", "Against its peers"), rows)


def conv_table(cases):
    layers = defaultdict(dict)
    for case, peers in cases.items():
        if case.startswith(CONV):
            layer, kind = case.removeprefix(CONV).split(", ", 1)
            ratios = (ratio(row) for row in sorted(peers, key=lambda row: row["peer"]))
            layers[layer][kind] = " / ".join([figure(peers[0]["us"]), *ratios])
    kinds = sorted({kind for cells in layers.values() for kind in cells})
    rows = [(layer, *(cells.get(kind, "") for kind in kinds)) for layer, cells in layers.items()]
    return table("Convolution: us / against cuDNN / against unfold", ("Layer", *kinds), rows)


def render(results):
    cases = defaultdict(list)
    for row in results["comparisons"]:
        cases[row["case"]].append(row)
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    met = [row["met"] for row in results["comparisons"]]
    summary = f"{results['card']}, commit {results['commit']}, {versions}.\n"
    summary += f"{sum(met)} of {len(met)} ratios meet their targets; the others are in bold."
    for step in results["steps"]:
        if step["status"] != "passed":
            summary += f"\nThe step `{step['name']}` {step['status']}."
    return "\n\n".join(filter(None, [summary, op_table(cases), conv_table(cases)]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="?", type=Path, help="a new results.json to keep")
    if new := parser.parse_args().results:
        if not json.loads(new.read_text())["card"].startswith("NVIDIA"):
            parser.error(f"{new} is from a dry run")
        shutil.copyfile(new, RESULTS)
    before, _, rest = PAGE.read_text().partition(START)
    tables = render(json.loads(RESULTS.read_text()))
    PAGE.write_text(f"{before}{START}\n\n{tables}\n\n{END}{rest.partition(END)[2]}")


if __name__ == "__main__":
    main()
