// Winograd's F(4x4, 3x3): a quarter of the multiplications of a dense 3x3 layer.
#pragma once

#include "simd.h"

namespace facedet::FACEDET_ISA {

bool winograd_pays(const ConvProblem<float>& problem);

// False if a result is not finite. Its transforms spread NaN and inf to outputs whose window does
// not hold them, so the caller must then compute the output again.
bool winograd(const ConvProblem<float>& problem);

// The same pair for the weight gradient.
bool winograd_weight_grad_pays(const ConvProblem<float>& problem);
bool winograd_weight_grad(const ConvProblem<float>& problem);

}  // namespace facedet::FACEDET_ISA
