import pytest

from facedet_fast import get_instruction_set
from facedet_fast.graph.cpu import byte_sum_bits
from facedet_fast.profiling.multiply_adds import CHAINS, LANES, multiply_add


def test_the_loops_do_the_work_that_they_report(run_cpu):
    expected = 2 * 1000 * CHAINS * LANES[get_instruction_set()]
    assert multiply_add("float32", 2, 1000) == expected
    if byte_sum_bits():
        assert multiply_add("int8", 2, 1000) == {32: 4, 16: 16}[byte_sum_bits()] * expected
    else:
        with pytest.raises(ValueError, match="needs the instruction set"):
            multiply_add("int8", 2, 1000)
