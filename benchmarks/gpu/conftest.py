"""Times GPU work. With FACEDET_DRY_RUN=1, rehearses on tiny CPU inputs through the interpreter.

With FACEDET_WARM_UP=1, runs each case once, which checks it and fills the compilers' caches.

With FACEDET_JOURNAL, each test appends a line of JSON to that file as it starts, and another with
its timing. A test that is already there is skipped, so a run goes on from where one crashed.
"""

import json
import os
from pathlib import Path

import pytest
import torch

DRY_RUN = os.environ.get("FACEDET_DRY_RUN") == "1"
WARM_UP = os.environ.get("FACEDET_WARM_UP") == "1"
JOURNAL = os.environ.get("FACEDET_JOURNAL")


def note(**record):
    with open(JOURNAL, "a") as journal:
        print(json.dumps(record), file=journal)


@pytest.fixture(autouse=True)
def device(request):
    if not DRY_RUN and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    if JOURNAL:
        if json.dumps(request.node.nodeid) in Path(JOURNAL).read_text():
            pytest.skip("started by an earlier run")
        note(test=request.node.nodeid)
    yield "cpu" if DRY_RUN else "cuda"
    try:
        wait()
    except RuntimeError as error:  # after a fault, every CUDA call of this process fails
        pytest.exit(f"{request.node.nodeid}: {error}", pytest.ExitCode.INTERNAL_ERROR)


def wait():
    if not DRY_RUN:
        torch.cuda.synchronize()


def gpu_microseconds(function, calls):
    """The GPU's own time for a call: they queue while it is kept busy, unless they wait for it."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(2_000_000)  # cycles
    start.record()
    for _ in range(calls):
        function()
    end.record()
    wait()
    return 1e3 * start.elapsed_time(end) / calls


@pytest.fixture
def shrink():
    """The real size, or the second one in a dry run."""
    return lambda real, tiny: tiny if DRY_RUN else real


@pytest.fixture
def need_backend(device):
    def check(backend):
        if backend == "cuda":
            if device != "cuda":
                pytest.skip("needs a GPU")
            pytest.importorskip("facedet_fast._cuda")

    return check


@pytest.fixture
def measure(benchmark):
    """Times `calls` calls and the wait for them.

    `targets` are the speed-ups wanted, by peer. `tunes` names the table of `tuned.json` in which
    the fastest implementation of the case belongs.
    """

    def run(case, implementation, function, *, calls=1, rounds=30, targets=None, tunes=None):
        def finish_calls():
            for _ in range(calls):
                function()
            wait()

        if WARM_UP:
            finish_calls()
            return
        if DRY_RUN:
            calls = rounds = 1
        benchmark.group = case
        benchmark.pedantic(finish_calls, rounds=rounds, warmup_rounds=0 if DRY_RUN else 3)
        if JOURNAL:
            times = {"us": 1e6 * benchmark.stats["median"] / calls}
            alone = (gpu_microseconds(function, calls) for _ in range(3))
            times["gpu_us"] = times["us"] if DRY_RUN else min(alone)
            if tunes == "tiles":  # the host's time would hide the differences in a small layer
                times["us"] = times["gpu_us"]
            note(case=case, implementation=implementation, targets=targets, tunes=tunes, **times)

    return run
