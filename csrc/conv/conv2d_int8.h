// An int8 convolution whose weights are packed, and whose tiles are sized, once.
#pragma once

#include "conv/patch.h"
#include "graph/problems.h"
#include "storage.h"

namespace facedet::FACEDET_ISA {

// Output (y, x) adds this image's pixel ((first_row + y) >> shift, x >> shift).
struct Int8Residual {
  Image<uint8_t> image;
  Index first_row;
  int shift;
};

class Int8Conv {
 public:
  // `layer` must outlive this.
  Int8Conv(Storage& storage, const Layer& layer, int sum_bits);

  // On the calling thread. The images have adjacent pixels, and Result is uint8_t or float.
  // `first_row` is that of the input under the first tap. `residual` may be null.
  template <class Result>
  void run(const Image<Result>& output, const Image<uint8_t>& input, Index first_row,
           const Int8Residual* residual) const;

 private:
  void pack(const Panel& panel, int8_t* to) const;

  const Layer& layer_;
  int sum_bits_;
  Index filter_bytes_;
  Panels<int32_t> panels_;
  PatchSource<uint8_t> source_;  // but for the images
  Index max_tile_pixels_;
  int8_t* packed_;
  const int32_t* first_sums_;  // see Int8GemmParams
};

}  // namespace facedet::FACEDET_ISA
