"""A loop of nothing but vector multiply-adds, whose speed is the CPU's peak.

numba compiles it, so no C compiler is needed. Its vectors are spelt out in LLVM's IR: the
vectorizer would choose a width of its own, and would not emit VNNI.
"""

import platform
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numba
from llvmlite import binding, ir  # type: ignore[import-untyped]
from numba.core import cgutils
from numba.extending import intrinsic

from facedet_fast.graph.cpu import INT8_NEEDS, byte_sum_bits
from facedet_fast.ops.runtime import get_instruction_set

LANES = {"avx512": 16, "avx2": 8, "baseline": 4}
# Enough independent sums to fill two units with a latency of six cycles, in sixteen registers.
CHAINS = 12
# Some milliseconds, so that starting a thread does not count. float32 counts exactly to 2**24.
STEPS = 8_000_000
# What stands in for four VNNI instructions. $2 holds bytes of 1, and $3 words of 1.
_SHORT_SUM = "\n".join(
    ["vpmaddubsw $2, $2, %{a}"]
    + ["vpmaddubsw $2, $2, %{b}", "vpaddw %{b}, %{a}, %{a}"] * 3
    + ["vpmaddwd $3, %{a}, %{a}", "vpaddd %{a}, $0, $0"]
)
# The instruction that adds four products to each lane, and its operands.
_DOT_PRODUCT = {
    "avx512": ("vpdpbusd $2, $2, $0", "=v,0,v"),
    "avx2": ("{vex} vpdpbusd $2, $2, $0", "=x,0,x"),
    "baseline": (".arch armv8.4-a\nsdot $0.4s, $2.16b, $2.16b", "=w,0,w"),  # int8 only on Arm
}


def multiply_add(precision: str, threads: int, steps: int = STEPS) -> int:
    """Run the "float32" or "int8" loop on each thread, in the instruction set in use.

    Returns the multiply-adds done, read from the sums themselves: each of them adds one.
    """
    if precision == "int8" and not byte_sum_bits():
        raise ValueError(f"int8 needs {INT8_NEEDS}")
    loop = _compiled(precision, get_instruction_set())
    with ThreadPoolExecutor(threads) as pool:
        others = [pool.submit(loop, steps, 1) for _ in range(threads - 1)]
        return loop(steps, 1) + sum(other.result() for other in others)


@cache
def _compiled(precision: str, instruction_set: str) -> Callable[[int, int], int]:
    lanes, whole = LANES[instruction_set], ir.IntType(64)
    element = ir.IntType(32) if precision == "int8" else ir.FloatType()
    vector = ir.VectorType(element, lanes)

    def step(builder: Any, sums: Any, ones: Any) -> Any:
        if precision == "int8":
            binding.initialize_native_asmparser()
            if byte_sum_bits() == 16:
                a, b = ("zmm14", "zmm15") if lanes == 16 else ("ymm14", "ymm15")
                text, operands = _SHORT_SUM.format(a=a, b=b), f"=x,0,x,x,~{{{a}}},~{{{b}}}"
                words = vector([0x00010001] * lanes)
                signature = ir.FunctionType(vector, [vector] * 3)
                return builder.asm(signature, text, operands, [sums, ones, words], False)
            text, operands = _DOT_PRODUCT[instruction_set]
            signature = ir.FunctionType(vector, [vector] * 2)
            return builder.asm(signature, text, operands, [sums, ones], side_effect=False)
        sse2 = instruction_set == "baseline" and platform.machine() == "x86_64"
        flags = () if sse2 else ("contract",)  # fused, wherever our kernels are
        return builder.fadd(builder.fmul(sums, ones, flags=flags), ones, flags=flags)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        steps, one = arguments  # known only at run time, so that nothing is folded away
        if precision == "int8":
            one = builder.mul(builder.trunc(one, element), element(0x01010101))
        else:
            one = builder.sitofp(one, element)
        ones = vector(None)
        for lane in range(lanes):
            ones = builder.insert_element(ones, one, whole(lane))
        # They start apart, or the compiler would compute one and copy it.
        chains = [cgutils.alloca_once_value(builder, vector([i] * lanes)) for i in range(CHAINS)]
        with cgutils.for_range(builder, steps):
            for chain in chains:
                builder.store(step(builder, builder.load(chain), ones), chain)
        widen = builder.sext if precision == "int8" else builder.fptosi
        total = whole(-lanes * sum(range(CHAINS)))
        for chain in chains:
            for lane in range(lanes):
                value = builder.extract_element(builder.load(chain), whole(lane))
                total = builder.add(total, widen(value, whole))
        return total

    typed = numba.int64(numba.int64, numba.int64)
    run = intrinsic(lambda typing, steps, one: (typed, emit))
    return numba.njit(typed, nogil=True)(lambda steps, one: run(steps, one))
