// Convolution by direct sums: tiled im2col in front of the GEMM.
#pragma once

#include "conv/packing.h"
#include "conv/patch.h"
#include "conv/weights.h"
#include "storage.h"

namespace facedet::FACEDET_ISA {

// A layer's plan. It holds for any images with the layout of those that it was made for.
template <class T>
class DirectConv {
 public:
  explicit DirectConv(const ConvProblem<T>& problem);

  // Packs the weights for good, for `run_alone`.
  DirectConv(const ConvProblem<T>& problem, Storage& storage);

  void run(const ConvProblem<T>& problem);
  // Computes only these tiles of the output, which must not exceed `max_tile_pixels`.
  void run(const ConvProblem<T>& problem, const Tile* tiles, Index count, Range some_panels);
  void run_alone(const ConvProblem<T>& problem, Range some_panels) const;

  Index max_tile_pixels() const { return max_tile_pixels_; }

 private:
  auto packer() const {
    return
        [this](Index nth, Range inputs, T* to) { pack_panel(weight_, panels_[nth], inputs, to); };
  }
  Index patch_channels(const PatchSource<T>& source) const;
  int threads_for(const ConvProblem<T>& problem, Index pixels) const;
  void compute(const ConvProblem<T>& problem, const Tile& tile, Range some_panels) const;
  void compute_on_one_patch(const ConvProblem<T>& problem, const PatchSource<T>& source,
                            const Tile& tile, Range some_panels) const;

  View<T, 5> weight_;
  Panels<T> panels_;
  WeightBlocks<T> blocks_;
  // Planar groups are staged a panel at a time, which reads longer runs of fewer planes.
  bool patch_per_panel_;
  Index max_tile_pixels_;
};

}  // namespace facedet::FACEDET_ISA
