// The matrix product of unsigned activations and signed weights, with its requantisation.
#pragma once

#include "conv/register_tiles.h"
#include "graph/problems.h"

namespace facedet::FACEDET_ISA {

// Arm multiplies signed bytes by signed ones, so there the kernel takes this off each input. Each
// sum then starts from what that loses, and ends the same as on x86.
#ifdef __aarch64__
constexpr int kInputOffset = 128;
#else
constexpr int kInputOffset = 0;
#endif

// Row i is the sum over segments and k < depth of a[segment * a_pitch + i][k] * b[k][channel], for
// `width` channels from `first_channel`. Int8Weights says what becomes of it.
struct Int8GemmParams {
  Index rows, segments, depth;  // a depth of whole runs of kShortSumWords
  Index first_channel;
  int width;

  const uint8_t* const* a;
  Index a_pitch;
  const uint8_t* padding;  // zeros: a segment that points only here adds nothing
  const int8_t* b;         // [word][channel][kBytesInWord], with channels in whole vectors

  const Int8Weights* layer;  // for its factors and scales
  const float* bias;
  const uint8_t* const* residual;  // a pixel for each row, or null
  // A pixel for each row. One of the two is null.
  uint8_t* const* byte_results;
  float* const* float_results;

  // kInputOffset times the total of each channel's weights, in whole vectors. Null if that is 0.
  const int32_t* first_sums;
};

void gemm_int8(const Int8GemmParams& params, int sum_bits);

}  // namespace facedet::FACEDET_ISA
