// The matrix product of bfloat16 numbers, two steps at a time, with float32 sums.
// It needs has_fast_bfloat16_products(), and operands whose Exponents multiply exactly.
#pragma once

#include "conv/register_tiles.h"
#include "simd_bfloat16.h"

namespace facedet::FACEDET_ISA {

// Row i is bias + the sum over segments and steps of a pair from `a` times b[step][channel].
//   T = Bfloat16, a convolution: that pair is at a[segment * a_pitch + i] + a_offset + 2 * step.
//   T = Bfloat16Pair, a weight gradient: it is a[segment * a_pitch][a_offset + i], in one step.
template <class T>
struct Bfloat16GemmParams {
  Index rows, segments = 1, depth = 1;  // the depth is in pairs
  int width;

  const T* const* a;
  Index a_pitch = 0, a_offset = 0;
  const Bfloat16Pair* b;        // a row for each step, `width` rounded up to whole vectors
  const T* padding = nullptr;   // zeros: a segment that points only here is skipped
  const float* bias = nullptr;  // in whole vectors

  float* const* c = nullptr;           // each row's sums, in whole vectors
  bool accumulate = false;             // add what c holds
  Bfloat16* const* rounded = nullptr;  // if not null, the rows go here instead of to c
  Index rounded_offset = 0;
  Activation activation;  // only its Clamp is applied
};

void gemm(const Bfloat16GemmParams<Bfloat16>& params);
void gemm(const Bfloat16GemmParams<Bfloat16Pair>& params);

}  // namespace facedet::FACEDET_ISA
