// What each box kernel is given. Strides count elements.
#pragma once

#include "boxes/kernel_list.h"

namespace facedet {

// What an intersection is divided by: the union, or the smaller of the two areas.
enum class Metric { kIou, kIos };

// A rotated box is its centre, its width and height, and its angle in degrees, always as doubles.
constexpr int kRotatedFields = 5;

// One image's boxes. The coordinates of a box are adjacent.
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
  Metric metric = Metric::kIou;
  bool rotated = false;
  int64_t* leaders = nullptr;  // receives the box that suppressed each one, or else its own index
};

// Each result has room for as many rows as there are boxes.
template <class T>
struct MergeProblem {
  NmsProblem<T> nms;  // with contiguous boxes, and no score threshold or limit
  bool weighted;      // or else the union
  T* merged;
  int64_t *kept, *groups;
};

template <class T>
struct SoftNmsProblem {
  const T* boxes;  // contiguous
  const T* scores;
  Index count;
  bool gaussian;
  double sigma, iou_threshold, score_threshold;
};

enum class IouKind { kIou, kGeneralized, kDistance, kComplete, kIos };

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
struct RotatedIouProblem {
  T* result;                             // as in IouProblem
  View<const double, 3> boxes1, boxes2;  // [B, N, 5] and [B, M, 5], contiguous within an image
  Metric metric;
  bool aligned;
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
