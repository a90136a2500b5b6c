"""From the timings of `scripts/gpu_check.py` to the choices of the kernels."""

import json
import runpy
import sys
from pathlib import Path

import pytest
import torch

from facedet_fast.kernels import conv_tiles, tuned
from facedet_fast.kernels.taps import Layout

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def gpu_check():
    return runpy.run_path(str(ROOT / "scripts" / "gpu_check.py"))


@pytest.fixture
def tune(gpu_check, tmp_path, monkeypatch):
    def forget():
        tuned.winners.cache_clear()
        tuned._nms_backend.cache_clear()

    def write(table, rows, other=None):
        timings = [{"tunes": table, "case": c, "implementation": i, "us": us} for c, i, us in rows]
        gpu_check["save"](
            gpu_check["with_winners"]({}, other or tuned.architecture(), timings), tuned.PATH
        )
        forget()

    monkeypatch.setattr(tuned, "PATH", tmp_path / "tuned.json")
    write("tiles", [])
    yield write
    forget()


def test_the_fastest_tile_is_used_on_its_own_architecture(tune, monkeypatch):
    def chosen():
        weight, out = torch.empty(1, 64, 64, 3, 3), torch.empty(1, 64, 16, 16)
        tiling = conv_tiles.dot_tiling(Layout.of(weight), Layout.of(out), out.dtype, "tf32", True)
        return tiling["BLOCK_CHANNELS"], tiling["BLOCK_PIXELS"]

    layers = []
    with monkeypatch.context() as patch:
        patch.setattr(conv_tiles, "tuned_tile", lambda layer, _: layers.append(layer))
        by_rule = chosen()
    slow, fast = conv_tiles.VECTOR_TILES[:2]
    rows = [(layers[0], fast, 1), (layers[0], slow, 2)]
    tune("tiles", rows)
    assert chosen() == fast[:2] != by_rule
    tune("tiles", rows, "sm_1")
    assert chosen() == by_rule


def test_nms_takes_the_winner_at_the_nearest_count(tune):
    assert [tuned.nms_backend(count) for count in (5000, 10**6)] == ["cuda", "triton"]
    tune("nms", [("100", "cuda", 1), ("100", "triton", 2), ("9000", "triton", 5)])
    assert [tuned.nms_backend(count) for count in (1, 300, 5000)] == ["cuda", "cuda", "triton"]


def test_timing_goes_on_after_a_crash(gpu_check, tmp_path, monkeypatch):
    """The stand-in for pytest dies once it has started a second test."""
    timing = json.dumps({"us": 1})
    program = f"""
import os
path = os.environ["FACEDET_JOURNAL"]
first = not open(path).read()
open(path, "a").write('{timing}\\n{{"test": "next"}}\\n')
os._exit(3 * first)
"""
    run_timed = gpu_check["run_timed"]
    monkeypatch.setitem(run_timed.__globals__, "PYTEST", [sys.executable, "-c", program])
    steps, timings = run_timed("tuning", tmp_path, None)
    assert [step["status"] for step in steps] == ["crashed", "passed"]
    assert timings == [{"us": 1}] * 2
