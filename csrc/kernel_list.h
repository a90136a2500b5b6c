// Every CPU kernel, as KERNEL(result, name, parameters). This makes its declaration in each
// instruction set, and its entry in the table that the bindings call.
#pragma once

#include "problems.h"
#include "scratch.h"
#include "storage.h"

// Templates on T, which is float or double.
#define FACEDET_FLOAT_KERNELS(KERNEL)                                                      \
  /* `kept` has room for min(count, max_output) indices. Returns how many were written. */ \
  KERNEL(Index, nms, (const NmsProblem<T>&, int64_t* kept))                                \
  KERNEL(Index, soft_nms, (const SoftNmsProblem<T>&, int64_t* kept, T* kept_scores))       \
  KERNEL(void, box_iou, (const IouProblem<T>&))                                            \
  /* Reads the result's gradient from `result`. For boxes2, swap the operands. */          \
  KERNEL(void, box_iou_grad, (const IouProblem<T>&, T* grad_boxes1))                       \
  KERNEL(void, match_boxes, (const MatchProblem<T>&))                                      \
  KERNEL(void, conv2d, (const ConvProblem<T>&))                                            \
  KERNEL(void, conv2d_weight_grad, (const ConvProblem<T>&))                                \
  KERNEL(void, im2col, (const ColumnsProblem<T>&))                                         \
  KERNEL(void, col2im, (const ColumnsProblem<T>&))                                         \
  KERNEL(void, pool2d, (const PoolProblem<T>&))

#define FACEDET_OTHER_KERNELS(KERNEL)                                                   \
  KERNEL(void, conv2d_half, (const HalfConvProblem&))                                   \
  /* Whether int8 products can be summed in that many bits: see Int8Weights. */         \
  KERNEL(bool, sums_bytes_in, (int bits))                                               \
  /* Packs the weights and plans each layer, in memory taken from the storage. */       \
  KERNEL(const PreparedNetwork*, prepare_network, (const NetworkLayers&, Storage&))     \
  KERNEL(void, run_network, (const NetworkProblem&))                                    \
  /* Writes RGBX words [rows, columns]. */                                              \
  KERNEL(void, resample, (const Pixels&, const Resampling&, uint32_t* to, int threads)) \
  /* Returns the faces, best first, in memory taken from the scratch. */                \
  KERNEL(Faces, find_faces, (const FacesProblem&, Scratch&))
