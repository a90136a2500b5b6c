// Finds the cells in which Winograd's method could be less right than a direct sum.
//
// A direct sum's error is relative to sum(|weight| * |input|) over the output's own window.
// Winograd's is a few 1e-6 of the filter's largest kernel times the norm of the cell's whole patch.
// To keep the second under 1e-4 of the first, each window must hold a fair share of its patch, in
// channels that every filter reads with all nine taps.
#pragma once

#include "conv/cells.h"

namespace facedet::FACEDET_ISA {

class WinogradGuard {
 public:
  // `measure_kernels` takes input channels in runs of this many.
  static constexpr Index kInputRun = 16;

  WinogradGuard(Scratch& scratch, const ConvProblem<float>& problem, const Panels<float>& panels);

  // First, each run of kernels is measured, as `packed` [tap][input][lane] for a vector of filters.
  void measure_kernels(Index panel, int lane, Range inputs, const float* packed) const;
  // Then each panel is weighed.
  void weigh_panel(Index panel) const;
  // Then the whole layer is. False if no cell that holds any input could be safe.
  bool weigh_layer() const;

  // Then the cells are checked, in a patch that has `channels`. Returns how many are unsafe.
  Index check_cells(const Patch<float>& patch, const Tile& tile, Range channels) const;
  void mark_unsafe(const Tile& tile) const;

  bool is_unsafe(Index image, Index row, Index column) const {
    return unsafe_[(image * cell_rows_ + row) * cell_columns_ + column];
  }

 private:
  void mark_unsafe(Index image, Index row, Index column) const;

  const ConvProblem<float>& problem_;
  const Panels<float>& panels_;
  Index inputs_, input_pitch_, runs_, cell_rows_, cell_columns_;
  // [panel][input][lane]: the sum of a kernel's |taps|, negated if one of them is as good as
  // absent.
  float* kernel_sums_;
  float* weakest_taps_;  // [panel][run][lane]: the sum over the kernels of their least |tap|
  // [panel][input], from 0 to 1: how much of this channel's input the panel's filters are sure to
  // see. After `weigh_layer`, a group's first panel speaks for the group.
  float* trust_;
  bool* unsafe_;  // [image][row][column]
};

}  // namespace facedet::FACEDET_ISA
