// What each kernel is given: plain data that the bindings fill in. Strides count elements.
#pragma once

#include <cstdint>

#define FACEDET_INLINE inline __attribute__((always_inline))

namespace facedet {

using Index = int64_t;

template <class T, int Rank>
struct View {
  T* data;
  Index size[Rank];
  Index stride[Rank];
};

// Tap k of output o reads the input at origin + o * stride + k * dilation, or at
// table[k * outputs + o] if there is a table. A position outside the input is padding.
struct Axis {
  Index stride, origin, dilation;
  const int32_t* table;
};

struct Activation {
  enum Kind { kNone, kRelu, kRelu6, kLeakyRelu, kHardswish, kSilu, kSigmoid, kHardsigmoid, kGelu };

  Activation() = default;
  FACEDET_INLINE explicit Activation(int kind, double slope = 0.01)
      : kind(Kind(kind)), slope(slope) {}

  Kind kind = kNone;
  double slope = 0;  // of a leaky ReLU
};

// Images are viewed in this order, whatever their layout in memory.
enum ImageDim { kBatch, kChannel, kRow, kColumn };
enum WeightDim { kGroup, kOut, kIn, kTapRow, kTapColumn };

template <class T>
using Image = View<T, 4>;

template <class T>
FACEDET_INLINE bool has_adjacent_channels(const Image<T>& image) {
  return image.stride[kChannel] == 1 || image.size[kChannel] == 1;
}

// kAuto takes Winograd's method where it is faster and the data show it to be safe, and kWinograd
// wherever it is faster.
enum class Algorithm { kDirect, kAuto, kWinograd };

// The weight gradient takes the same problem: it reads `output` and writes `weight`.
template <class T>
struct ConvProblem {
  Image<T> output, input;
  View<T, 5> weight;
  const T* bias;  // contiguous, or null
  // Or null. It has the strides of `output`, whose channels must be adjacent.
  const T* residual;
  Axis rows, columns;
  Activation activation;
  Algorithm algorithm;
  int threads;
};

struct Bfloat16 {
  uint16_t bits;
};

struct HalfConvProblem {
  Image<int16_t> output, input;  // the bits of float16 or bfloat16 numbers
  bool is_bfloat;
  ConvProblem<float> rest;  // but for its images; with no tables
};

template <class T>
struct ColumnsProblem {
  View<T, 6> patches;  // contiguous [B, C, KH, KW, OH, OW]
  Image<T> image;
  Axis rows, columns;
  int threads;
};

template <class T>
struct PoolProblem {
  Image<T> output, input;                          // both with adjacent channels
  View<const int32_t, 2> row_table, column_table;  // contiguous [taps, outputs]
  bool take_max;                                   // or else the sum
  int threads;
};

}  // namespace facedet
