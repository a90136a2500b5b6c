from functools import partial

import numpy as np
import pytest

from facedet_fast.profiling.memory import peak_bytes


def test_memory_that_is_freed_again_counts_each_time():
    sizes = [40_000_000, 20_000_000, 8]
    peaks = peak_bytes([partial(np.ones, size, np.uint8) for size in sizes])
    if None in peaks:
        pytest.skip("this system does not report peak memory")
    assert peaks == pytest.approx(sizes, abs=2_500_000)  # a huge page is 2 MB
