// What the convolution's two kinds of binding share: those for checked calls, and for plain ones.
#pragma once

#include "bindings/arrays.h"

namespace facedet {

// torch's [all outputs, inputs, KH, KW] as [groups, outputs, inputs, KH, KW].
template <class T>
View<T, 5> by_group(const View<T, 4>& weight, Index groups) {
  const auto& [data, size, stride] = weight;
  const Index outputs = size[0] / groups;
  return {data,
          {groups, outputs, size[1], size[2], size[3]},
          {outputs * stride[0], stride[0], stride[1], stride[2], stride[3]}};
}

// Stands for an image in the float32 part of a HalfConvProblem.
inline Image<float> sized_as(const Image<int16_t>& half) {
  return {nullptr, {half.size[0], half.size[1], half.size[2], half.size[3]}, {}};
}

template <class T>
ColumnsProblem<int16_t> bits_of(const ColumnsProblem<T>& problem) {
  return {bits_of(problem.patches), bits_of(problem.image), problem.rows, problem.columns,
          problem.threads};
}

template <class T>
void run_im2col(const ColumnsProblem<T>& problem) {
  const InstructionSet& kernels = active_instruction_set();
  if constexpr (kIsHalf<T>) {
    without_gil(kernels.im2col_half, bits_of(problem));
  } else {
    without_gil(static_cast<const Kernels<T>&>(kernels).im2col, problem);
  }
}

template <class T>
void run_col2im(const ColumnsProblem<T>& problem) {
  const InstructionSet& kernels = active_instruction_set();
  if constexpr (kIsHalf<T>) {
    without_gil(kernels.col2im_half, bits_of(problem), kIsBfloat<T>);
  } else {
    without_gil(static_cast<const Kernels<T>&>(kernels).col2im, problem);
  }
}

}  // namespace facedet
