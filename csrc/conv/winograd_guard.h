// Finds the cells in which Winograd's method could be less right than a direct sum.
//
// A direct sum's error is relative to sum(|weight| * |input|) over the output's own window.
// Winograd's is a few 1e-6 of the filter's largest kernel times the norm of the cell's whole patch.
// To keep the second under 1e-4 of the first, each window must hold a fair share of its patch, in
// channels that every filter reads with all nine taps.
#pragma once

#include "conv/cells.h"

namespace facedet::FACEDET_ISA {

using cells::Position;

class WinogradGuard {
 public:
  // `trust` is from ChannelTrust::weigh_layer.
  WinogradGuard(Scratch& scratch, const ConvProblem<float>& problem, const float* trust);

  // Marks the cell if it is unsafe. `pixels` are those of its patch, and point at `channels`.
  bool check(Position cell, const float* const* pixels, Range channels) const;
  void mark_unsafe(Position cell) const;
  bool is_unsafe(Position cell) const { return *flag_of(cell); }

 private:
  bool* flag_of(Position cell) const {
    return unsafe_ + (cell.image * cell_rows_ + cell.row) * cell_columns_ + cell.column;
  }

  const float* trust_;
  Index group_inputs_, rows_, columns_, cell_rows_, cell_columns_;
  bool* unsafe_;
};

}  // namespace facedet::FACEDET_ISA
