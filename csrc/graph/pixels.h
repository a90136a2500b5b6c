// Reads an image of any layout as RGBX words.
#pragma once

#include "graph/problems.h"
#include "simd.h"

namespace facedet::FACEDET_ISA {

void read_row(const Pixels& image, Index row, uint32_t* to);

}  // namespace facedet::FACEDET_ISA
