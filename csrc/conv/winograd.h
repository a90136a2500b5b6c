// Winograd's F(4x4, 3x3): a quarter of the multiplications of a dense 3x3 layer.
#pragma once

#include "conv/cells.h"
#include "conv/weights.h"
#include "storage.h"

namespace facedet::FACEDET_ISA {

class ChannelTrust;

// A layer's plan, for any images. Its results are not checked.
class WinogradConv {
 public:
  WinogradConv(const View<float, 5>& weight, Index block_inputs);

  // Transforms the weights for good, for `run_alone`.
  WinogradConv(const ConvProblem<float>& problem, Storage& storage);

  void run_alone(const ConvProblem<float>& problem, Range some_panels) const;

  // `trust` may be null. Otherwise it measures the weights as they are transformed.
  template <class Memory>
  void transform_all_weights(Memory& memory, int threads, const ChannelTrust* trust);
  // Returns whether every result is finite. `trust` is as above, if that was not called.
  bool compute(const ConvProblem<float>& problem, const cells::Points& inputs, const Tile& tile,
               Range some_panels, const ChannelTrust* trust) const;

  const Panels<float>& panels() const { return panels_; }
  Index max_tile_cells() const { return max_tile_cells_; }

 private:
  auto transformer(const ChannelTrust* trust) const;

  View<float, 5> weight_;
  Panels<float> panels_;
  WeightBlocks<float> blocks_;
  Index max_tile_cells_;
};

// The same plan, which sums directly the cells that WinogradGuard finds unsafe.
class GuardedWinogradConv {
 public:
  GuardedWinogradConv(const ConvProblem<float>& problem, Storage& storage);

  // If not, it must not be run.
  bool trusts_its_weights() const { return trust_; }
  void run_alone(const ConvProblem<float>& problem, Range some_panels) const;

 private:
  WinogradConv layer_;
  float* trust_ = nullptr;
};

bool winograd_pays(const ConvProblem<float>& problem);

// With Algorithm::kAuto, the cells that WinogradGuard finds unsafe are summed directly.
// False if the caller must sum the whole output directly, as where NaN or inf may have spread.
bool winograd_conv2d(const ConvProblem<float>& problem);

// The same pair for the weight gradient, which has no guard.
bool winograd_weight_grad_pays(const ConvProblem<float>& problem);
bool winograd_weight_grad(const ConvProblem<float>& problem);

}  // namespace facedet::FACEDET_ISA
