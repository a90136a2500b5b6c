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

// One image's boxes. The four coordinates of a box are adjacent.
template <class T>
struct NmsProblem {
  const T* boxes;
  Index box_stride;
  const void* scores;
  Index score_stride;
  bool scores_are_double;
  const int64_t* classes;  // contiguous, or null
  Index count;
  double iou_threshold;
  bool filter_scores;
  double score_threshold;
  Index max_output;
  int threads;
};

template <class T>
struct SoftNmsProblem {
  const T* boxes;  // contiguous
  const T* scores;
  Index count;
  bool gaussian;
  double sigma, iou_threshold, score_threshold;
};

enum class IouKind { kIou, kGeneralized, kDistance, kComplete };

template <class T>
struct IouProblem {
  T* result;                        // contiguous [B, N, M], or [B, N] when aligned
  View<const T, 3> boxes1, boxes2;  // [B, N, 4] and [B, M, 4], contiguous within an image
  IouKind kind;
  bool aligned;
  T eps;
  int threads;
};

template <class T>
struct MatchProblem {
  int64_t* best_index;
  T* best_iou;
  const T* candidates;  // contiguous, as is `truth`
  const T* truth;
  Index candidate_count, truth_count;
  int threads;
};

// Tap k of output o reads the input at origin + o * stride + k * dilation, or at
// table[k * outputs + o] if there is a table. A position outside the input is padding.
struct Axis {
  Index stride, origin, dilation;
  const int32_t* table;
};

enum class Activation { kNone, kRelu, kRelu6, kLeakyRelu, kHardswish, kSilu, kSigmoid };

// Images are viewed in this order, whatever their layout in memory.
enum ImageDim { kBatch, kChannel, kRow, kColumn };
enum WeightDim { kGroup, kOut, kIn, kTapRow, kTapColumn };

template <class T>
using Image = View<T, 4>;

template <class T>
FACEDET_INLINE bool has_adjacent_channels(const Image<T>& image) {
  return image.stride[kChannel] == 1 || image.size[kChannel] == 1;
}

// The weight gradient takes the same problem: it reads `output` and writes `weight`.
template <class T>
struct ConvProblem {
  Image<T> output, input;
  View<T, 5> weight;
  const T* bias;  // contiguous, or null
  Axis rows, columns;
  Activation activation;
  bool allow_winograd;
  int threads;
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
