// Every CPU kernel, as KERNEL(result, name, parameters). This makes its declaration in each
// instruction set, and its entry in the table that the bindings call.
#pragma once

#include "boxes/kernel_list.h"
#include "detector/problems.h"
#include "graph/problems.h"
#include "problems.h"
#include "scratch.h"
#include "storage.h"

namespace facedet {
struct CropProblem;
}

// Templates on T, which is float or double.
#define FACEDET_FLOAT_KERNELS(KERNEL)                        \
  FACEDET_BOX_KERNELS(KERNEL)                                \
  KERNEL(void, conv2d, (const ConvProblem<T>&))              \
  KERNEL(void, conv2d_weight_grad, (const ConvProblem<T>&))  \
  /* Reads `output` and writes `input`, or returns false. */ \
  KERNEL(bool, stem_input_grad, (const ConvProblem<T>&))     \
  KERNEL(void, im2col, (const ColumnsProblem<T>&))           \
  KERNEL(void, col2im, (const ColumnsProblem<T>&))           \
  KERNEL(void, pool2d, (const PoolProblem<T>&))

#define FACEDET_OTHER_KERNELS(KERNEL)                                                          \
  KERNEL(void, conv2d_half, (const HalfConvProblem&))                                          \
  KERNEL(void, im2col_half, (const ColumnsProblem<int16_t>&))                                  \
  KERNEL(void, col2im_half, (const ColumnsProblem<int16_t>&, bool is_bfloat))                  \
  KERNEL(void, widen_half, (float* to, const int16_t* from, Index count, bool is_bfloat))      \
  KERNEL(void, narrow_half, (int16_t* to, const float* from, Index count, bool is_bfloat))     \
  /* These five return false for layers or data that they leave to the kernels above. */       \
  KERNEL(bool, conv2d_bfloat16, (const ConvProblem<Bfloat16>&))                                \
  KERNEL(bool, conv2d_weight_grad_bfloat16, (const ConvProblem<Bfloat16>&))                    \
  /* These three read `output` and write `input`. */                                           \
  KERNEL(bool, depthwise_input_grad, (const ConvProblem<float>&))                              \
  KERNEL(bool, depthwise_input_grad_bfloat16, (const ConvProblem<Bfloat16>&))                  \
  KERNEL(bool, stem_input_grad_bfloat16, (const ConvProblem<Bfloat16>&))                       \
  /* Whether int8 products can be summed in that many bits: see Int8Weights. */                \
  KERNEL(bool, sums_bytes_in, (int bits))                                                      \
  /* Packs the weights and plans each layer, in memory taken from the storage. */              \
  KERNEL(const PreparedNetwork*, prepare_image_network, (const NetworkLayers&, Storage&))      \
  KERNEL(void, run_image_network, (const ImageProblem&))                                       \
  KERNEL(void, run_on_regions, (const RegionsProblem&))                                        \
  KERNEL(const PreparedNetwork*, prepare_tensor_network, (const NetworkLayers&, Storage&))     \
  /* Packs weights on their first use, so only one thread at a time may plan for a network. */ \
  KERNEL(const TensorPlan*, plan_tensor_network, (const TensorProblem&, Storage&, Scratch&))   \
  KERNEL(void, run_tensor_network, (const TensorPlan*))                                        \
  /* Writes RGBX words [rows, columns]. */                                                     \
  KERNEL(void, resample, (const Pixels&, const Resampling&, uint32_t* to, int threads))        \
  /* Writes RGBX words [side, side], which are grey outside the image. */                      \
  KERNEL(void, cut_region, (const Pixels&, const Region&, Index side, uint32_t* to))           \
  /* These two return the faces, best first, in memory taken from the scratch. */              \
  KERNEL(Faces, find_faces, (const FacesProblem&, Scratch&))                                   \
  KERNEL(Faces, refine_faces, (const RefiningProblem&, Scratch&))                              \
  KERNEL(void, cut_crops, (const CropProblem&))
