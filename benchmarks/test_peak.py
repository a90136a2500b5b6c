"""This machine's float32 FMA peak, against which the convolutions are reported."""

import ctypes
import subprocess

import pytest
import torch

from facedet_fast import get_instruction_set

CHAINS, STEPS = 12, 200_000
TARGETS = {"avx512": (16, "-mavx512f"), "avx2": (8, "-mfma"), "baseline": (4, "-O2")}
SOURCE = """
typedef float Vector __attribute__((vector_size(LANES * 4)));

float multiply_add(int threads, float one) {
  float total = 0;
  #pragma omp parallel num_threads(threads) reduction(+ : total)
  {
    Vector sums[CHAINS];
    for (int i = 0; i < CHAINS; ++i) sums[i] = (Vector){} + (float)i;
    for (int step = 0; step < STEPS; ++step) {
      #pragma GCC unroll 16
      for (int i = 0; i < CHAINS; ++i) sums[i] = sums[i] * one + one;
    }
    for (int i = 0; i < CHAINS; ++i) for (int j = 0; j < LANES; ++j) total += sums[i][j] - i;
  }
  return total;
}
"""


def test_fma_peak(time_calls, tmp_path):
    (lanes, target), threads = TARGETS[get_instruction_set()], torch.get_num_threads()
    sizes = f"-DLANES={lanes}", f"-DCHAINS={CHAINS}", f"-DSTEPS={STEPS}"
    command = ["cc", "-O2", target, *sizes, "-fopenmp", "-shared", "-fPIC", "-xc", "-"]
    subprocess.run([*command, "-o", tmp_path / "peak.so"], input=SOURCE, text=True, check=True)
    kernel = ctypes.CDLL(tmp_path / "peak.so").multiply_add
    kernel.restype, kernel.argtypes = ctypes.c_float, [ctypes.c_int, ctypes.c_float]
    multiply_adds = threads * lanes * CHAINS * STEPS
    assert kernel(threads, 1) == pytest.approx(multiply_adds)
    time_calls("peak: FMA", "ours", kernel, [(threads, 1)], flops=2 * multiply_adds)
