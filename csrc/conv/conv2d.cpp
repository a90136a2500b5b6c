// Chooses how one call of a convolution is computed.
#include "conv/conv2d_bfloat16.h"
#include "conv/depthwise.h"
#include "conv/direct.h"
#include "conv/winograd.h"
#include "kernel_table.h"

namespace facedet::FACEDET_ISA {
namespace {

// Reads the taps in the opposite order, if that makes the dilation positive.
template <class T>
void face_forward(Axis& axis, View<T, 5>& weight, WeightDim dim) {
  if (axis.dilation >= 0) return;
  const Index last = weight.size[dim] - 1;
  axis.origin += last * axis.dilation;
  axis.dilation = -axis.dilation;
  weight.data += last * weight.stride[dim];
  weight.stride[dim] = -weight.stride[dim];
}

template <class T>
ConvProblem<T> facing_forward(ConvProblem<T> problem) {
  face_forward(problem.rows, problem.weight, kTapRow);
  face_forward(problem.columns, problem.weight, kTapColumn);
  return problem;
}

// Winograd's method on widened images beats the bfloat16 product once there are enough channels to
// repay the transforms of the images, and enough pixels to repay those of the weights.
bool is_faster_by_winograd(const ConvProblem<Bfloat16>& problem) {
  constexpr Index kFewestChannels = 48, kFewestPixels = 400;
  const Index* size = problem.weight.size;
  return min(size[kIn], size[kOut]) >= kFewestChannels &&
         pixel_count(problem.output) >= kFewestPixels && winograd_pays(shapes_as<float>(problem));
}

// A depthwise layer with several filters a channel is that many plain ones, which fill whole
// vectors.
template <class T>
void convolve_by_filter(const ConvProblem<T>& problem) {
  const Index groups = problem.weight.size[kGroup], filters = problem.weight.size[kOut];
  Scratch scratch;
  T* bias = problem.bias ? scratch.take<T>(groups) : nullptr;
  for (Index nth = 0; nth < filters; ++nth) {
    ConvProblem<T> plain = problem;
    plain.output = slice(problem.output, kChannel, nth, groups, filters);
    plain.weight.data += nth * problem.weight.stride[kOut];
    plain.weight.size[kOut] = 1;
    for (Index group = 0; bias && group < groups; ++group)
      bias[group] = problem.bias[group * filters + nth];
    plain.bias = bias;
    DirectConv<T>(plain).run(plain);
  }
}

}  // namespace

template <class T>
void conv2d(const ConvProblem<T>& given) {
  const ConvProblem<T> problem = facing_forward(given);
  if constexpr (std::is_same_v<T, float>) {
    if (depthwise_conv2d(problem)) return;
    if (winograd_pays(problem) && winograd_conv2d(problem)) return;
  }
  const Index* size = problem.weight.size;
  if (size[kIn] == 1 && size[kOut] > 1 && size[kOut] <= kLanes<T> / 2 &&
      size[kGroup] >= kLanes<T>) {
    return convolve_by_filter(problem);
  }
  DirectConv<T>(problem).run(problem);
}

template void conv2d(const ConvProblem<float>&);
template void conv2d(const ConvProblem<double>&);

bool conv2d_bfloat16(const ConvProblem<Bfloat16>& given) {
  const ConvProblem<Bfloat16> problem = facing_forward(given);
  if (depthwise_conv2d(problem)) return true;
  return suits_pair_products(problem) && !is_faster_by_winograd(problem) &&
         convolve_by_pairs(problem);
}

}  // namespace facedet::FACEDET_ISA
