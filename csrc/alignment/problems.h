// What the kernel that cuts turned and scaled crops from an image is given.
#pragma once

#include "graph/problems.h"

namespace facedet {

// Pixel (u, v) of a crop is at (x + u * cosine - v * sine, y + u * sine + v * cosine) in the image.
// Whole numbers are the centres of pixels.
struct Similarity {
  double cosine, sine;  // each times the scale
  double x, y;
};

struct CropProblem {
  Pixels image;
  const Similarity* similarities;
  View<uint8_t, 4> crops;  // contiguous [count, size, size, 3]
  int threads;
};

}  // namespace facedet
