// Depthwise layers 3, 5 or 7 taps wide, with a stride of 1 or 2 along a row, in float or Bfloat16.
#pragma once

#include "conv/panels.h"
#include "storage.h"

namespace facedet::FACEDET_ISA {

// These return false, and do nothing, for a layer that they leave to the GEMM.
template <class T>
bool depthwise_conv2d(const ConvProblem<T>& problem);

template <class T>
bool depthwise_weight_grad(const ConvProblem<T>& problem);

// A layer whose weights and bias are packed once, for images with adjacent channels.
class DepthwiseConv {
 public:
  static bool suits(const ConvProblem<float>& problem);

  DepthwiseConv(const ConvProblem<float>& problem, Storage& storage);

  // On the calling thread. It touches only the channels of these of the layer's Panels<float>.
  void run_alone(const ConvProblem<float>& problem, Range some_panels) const;

 private:
  Panels<float> panels_;
  float* filters_;
};

}  // namespace facedet::FACEDET_ISA
