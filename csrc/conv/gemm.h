// The register-tiled matrix product under every convolution. The rows of its left operand are found
// through a table of pointers, so the im2col matrix is indexed and never built.
#pragma once

#include "simd.h"

namespace facedet::FACEDET_ISA {

constexpr int kMaxPanelVectors = kVectorRegisters / 8;
// Tables of left-operand pointers have this many valid entries beyond the last row.
constexpr int kSpareRows = 12;

// What row i contributes at step k of a segment, where p = a[segment * a_pitch + i] + a_offset.
enum class Operand {
  kBroadcast,  // p[k] in every lane: a dense convolution
  kLanes,      // p[lane], with a depth of 1: a depthwise one
  kGroups,     // the (first_member + k)th member of the lane's own group: small groups
  kAdjacent,   // row 0's p[i] in every lane, with a depth of 1: a dense weight gradient
  kBytes,      // as kBroadcast, but a step is four bytes: see Quantization
  kShortSums,  // as kBytes, with 16-bit sums and a depth that is a multiple of kShortSumSteps
};

// c[i][c_offset + j] = activation(bias[j] + sum over segments and steps of operand * b[step][j])
template <class T>
struct Product {
  Operand operand;
  Index rows, segments, depth;
  int width;

  const T* const* a;
  Index a_pitch, a_offset;
  const T* b;  // a row for each step, `width` rounded up to whole vectors
  T* const* c;
  Index c_offset;

  const T* padding = nullptr;  // zeros: a segment that points only here is skipped
  const T* bias = nullptr;
  bool accumulate = false;  // add what c holds before the activation
  Activation activation = Activation::kNone;
  int group_size = 1, first_member = 0;
  const Quantization* quantization = nullptr;
  const T* const* shortcut = nullptr;  // a row for each of c's, or null
};

template <class T>
void multiply(const Product<T>& product);

}  // namespace facedet::FACEDET_ISA
