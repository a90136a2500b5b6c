// A weight gradient sums over pixels, so its bfloat16 pairs are pairs of pixels. Laying one half of
// the images over the other gives an ordinary convolution of half the size, whose elements are
// pairs.
#pragma once

#include "scratch.h"
#include "simd_bfloat16.h"

namespace facedet::FACEDET_ISA {

// Fills in `paired`, with images from the scratch and a weight that has no memory.
// False if the padding or the data (see Exponents) do not allow it.
bool pair_pixels(Scratch& scratch, const ConvProblem<Bfloat16>& problem,
                 ConvProblem<Bfloat16Pair>& paired);

}  // namespace facedet::FACEDET_ISA
