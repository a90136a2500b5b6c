// What each box kernel is given. Strides count elements.
#pragma once

#include "boxes/kernel_list.h"

namespace facedet {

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

}  // namespace facedet
