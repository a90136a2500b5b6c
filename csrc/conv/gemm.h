// The floating-point matrix product under every convolution and weight gradient.
#pragma once

#include "conv/register_tiles.h"

namespace facedet::FACEDET_ISA {

// What row i contributes at step k of a segment, where p = a[segment * a_pitch + i] + a_offset.
enum class Operand {
  kBroadcast,  // p[k] in every lane: a dense convolution
  kLanes,      // p[lane], with a depth of 1: a depthwise one
  kGroups,     // the (first_member + k)th member of the lane's own group: small groups
  kAdjacent,   // row 0's p[i] in every lane, with a depth of 1: a dense weight gradient
};

// c[i][c_offset + j] = activation(bias[j] + sum over segments and steps of operand * b[step][j])
template <class T>
struct GemmParams {
  Operand operand = Operand::kBroadcast;
  Index rows, segments = 1, depth = 1;
  int width;

  const T* const* a;
  Index a_pitch = 0, a_offset = 0;
  const T* b;  // a row for each step, `width` rounded up to whole vectors
  T* const* c;
  Index c_offset = 0;

  const T* padding = nullptr;  // zeros: a segment that points only here is skipped
  const T* next_b = nullptr;   // or as many weights as `b` has, to fetch meanwhile
  const T* bias = nullptr;
  bool accumulate = false;  // add what lies `addend_offset` past c, before the activation
  Index addend_offset = 0;
  Activation activation;
  int group_size = 1, first_member = 0;
};

template <class T>
void gemm(const GemmParams<T>& params);

}  // namespace facedet::FACEDET_ISA
