// A dense bfloat16 convolution on the processor's products of pairs: each pair is two channels.
#pragma once

#include "conv/copy.h"

namespace facedet::FACEDET_ISA {

bool suits_pair_products(const ConvProblem<Bfloat16>& problem);

// False if the data do not allow it (see Exponents). The output may then be partly written.
bool convolve_by_pairs(const ConvProblem<Bfloat16>& problem);

// The same layer with no memory and no bias.
template <class T>
ConvProblem<T> shapes_as(const ConvProblem<Bfloat16>& problem) {
  ConvProblem<T> shapes{};
  shapes.output = with_data<T>(problem.output, nullptr);
  shapes.input = with_data<T>(problem.input, nullptr);
  shapes.weight = with_data<T>(problem.weight, nullptr);
  shapes.rows = problem.rows;
  shapes.columns = problem.columns;
  shapes.algorithm = problem.algorithm;
  shapes.threads = problem.threads;
  return shapes;
}

}  // namespace facedet::FACEDET_ISA
