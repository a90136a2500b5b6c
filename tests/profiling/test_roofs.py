import time

import pytest

from facedet_fast.profiling import roofs
from facedet_fast.profiling.layer_costs import LayerCost
from facedet_fast.profiling.timing import CPU


def test_time_off_the_core_does_not_lower_a_roof():
    def interrupted():
        end = time.thread_time() + 0.01
        while time.thread_time() < end:
            pass
        time.sleep(0.05)
        return 1

    assert roofs._total_rate([interrupted] * 2, 0.03) == pytest.approx(200, rel=0.3)


def test_no_layer_passes_the_peak(monkeypatch):
    monkeypatch.setattr(roofs, "_MEMORY_BYTES", 1 << 22)
    monkeypatch.setattr(roofs, "multiply_add", lambda *_: 1)  # a machine that has slowed down
    layer = LayerCost("fast", "", flops=4 * 10**9, needed_flops=10**9, bytes=1, seconds=0.01)
    measured = roofs.measure_roofs("int8", [layer], CPU, 0)
    assert measured.flops["int8"] == pytest.approx(1e11)
    assert min(measured.bandwidth.values()) > 0
