// A network that reads an image's bytes, at each level of a pyramid.
#pragma once

#include "bindings/layers.h"

namespace facedet {

Pixels pixels_of(py::handle image);
// From contiguous int32 [count,4].
View<const Region, 1> regions_of(py::handle given);

struct OwnedLevel {
  Resampling resampling;
  std::vector<Index> rows, columns;  // of each layer's output
};

using Outputs = std::vector<View<float, 3>>;

// Layers with their weights packed, for the instruction set that was active when it was made.
class Network {
 public:
  Network(std::vector<OwnedLayer> layers, int sum_bits, float input_scale, float input_offset);
  Network(const Network&) = delete;

  // `levels` is a tuple of OwnedLevel. The outputs are in memory taken from `scratch`.
  Outputs run(Scratch& scratch, const Pixels& image, const py::tuple& levels, Index band_pixels,
              int threads, double* seconds = nullptr) const;

  // Returns [count,rows,columns,channels] of the last layer, for regions resized to a square
  // `level`.
  py::array_t<float> region_outputs(py::handle image, py::handle regions, const OwnedLevel& level,
                                    int threads) const;

  size_t layer_count() const { return layers_.size(); }

 private:
  void check_layer(int nth) const;
  void check_level(const OwnedLevel& level) const;

  const InstructionSet& kernels_;
  std::vector<OwnedLayer> given_;
  std::vector<Layer> layers_;
  int sum_bits_;
  Storage storage_;
  const PreparedNetwork* prepared_;
};

}  // namespace facedet
