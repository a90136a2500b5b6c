import time
from importlib import import_module

from facedet_fast import fast_nms
from facedet_fast.profiling import kernels
from facedet_fast.profiling.peers import as_given
from facedet_fast.profiling.timing import CPU


def test_peers_that_are_missing_broken_wrong_or_slow(monkeypatch):
    def broken():
        raise RuntimeError("built for another torch")

    def slow(*arguments):
        time.sleep(0.002)
        return fast_nms(*arguments)

    implementations = {
        "ours": lambda: (fast_nms, as_given),
        "missing": lambda: import_module("no_such_peer"),
        "broken": broken,
        "wrong": lambda: (lambda boxes, scores, _: fast_nms(boxes, scores, 0.9), as_given),
        "slow": lambda: (slow, as_given),
    }
    monkeypatch.setattr(kernels, "SLOWEST_CALL", 0.001)
    kernel = kernels.KERNELS["fast_nms"]._replace(
        sizes=(1000, 3000), implementations=implementations
    )
    result = kernels.sweep(kernel, CPU, 0)
    sizes = {name: [size for size, _ in points] for name, points in result.seconds.items()}
    assert sizes == {"ours": [1000, 3000], "slow": [1000]}
    assert result.left_out == {
        "missing": "not installed",
        "broken": "does not load: built for another torch",
        "wrong": "its result differs from ours at size 1,000",
    }
