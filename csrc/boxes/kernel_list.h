// The box kernels. Their problems are only named here, so that other kernels do not depend on them.
#pragma once

#include "../problems.h"

namespace facedet {

template <class T>
struct NmsProblem;
template <class T>
struct SoftNmsProblem;
template <class T>
struct IouProblem;
template <class T>
struct MatchProblem;
template <class T>
struct RotatedIouProblem;
template <class T>
struct MergeProblem;

}  // namespace facedet

#define FACEDET_BOX_KERNELS(KERNEL)                                                        \
  /* `kept` has room for min(count, max_output) indices. Returns how many were written. */ \
  KERNEL(Index, nms, (const NmsProblem<T>&, int64_t* kept))                                \
  KERNEL(Index, soft_nms, (const SoftNmsProblem<T>&, int64_t* kept, T* kept_scores))       \
  KERNEL(void, box_iou, (const IouProblem<T>&))                                            \
  /* Reads the result's gradient from `result`. For boxes2, swap the operands. */          \
  KERNEL(void, box_iou_grad, (const IouProblem<T>&, T* grad_boxes1))                       \
  KERNEL(void, rotated_box_iou, (const RotatedIouProblem<T>&))                             \
  KERNEL(void, rotated_box_iou_grad, (const RotatedIouProblem<T>&, double* grad_boxes1))   \
  /* Returns the number of groups. */                                                      \
  KERNEL(Index, merge_boxes, (const MergeProblem<T>&))                                     \
  KERNEL(void, match_boxes, (const MatchProblem<T>&))
