"""Times GPU work. With FACEDET_DRY_RUN=1, rehearses on tiny CPU inputs through the interpreter."""

import os

import pytest
import torch

DRY_RUN = os.environ.get("FACEDET_DRY_RUN") == "1"


@pytest.fixture(autouse=True)
def device():
    if not DRY_RUN and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return "cpu" if DRY_RUN else "cuda"


@pytest.fixture
def shrink():
    """The real size, or the second one in a dry run."""
    return lambda real, tiny: tiny if DRY_RUN else real


@pytest.fixture
def measure(benchmark):
    """Times `calls` calls and the wait for them. `targets` are speed-ups wanted, by peer."""

    def run(case, implementation, function, *, calls=1, rounds=30, targets=None):
        def finish_calls():
            for _ in range(calls):
                function()
            if not DRY_RUN:
                torch.cuda.synchronize()

        if DRY_RUN:
            calls = rounds = 1
        benchmark.group = case
        benchmark.extra_info.update(
            implementation=implementation, calls=calls, targets=targets or {}
        )
        benchmark.pedantic(finish_calls, rounds=rounds, warmup_rounds=0 if DRY_RUN else 3)

    return run
