"""This machine's float32 FMA peak, against which the convolutions are reported."""

from facedet_fast import get_instruction_set, get_num_threads
from facedet_fast.profiling.multiply_adds import CHAINS, LANES, STEPS, multiply_add


def test_fma_peak(time_calls):
    arguments = "float32", get_num_threads()
    done = multiply_add(*arguments)
    assert done == get_num_threads() * LANES[get_instruction_set()] * CHAINS * STEPS
    time_calls("peak: FMA", "ours", multiply_add, [arguments], flops=2 * done)
