// Splits the output channels into panels as wide as the GEMM's registers.
#pragma once

#include "conv/gemm.h"

namespace facedet::FACEDET_ISA {

struct Range {
  Index first, count;

  FACEDET_INLINE Index end() const { return first + count; }
};

// The nth of `parts` nearly equal parts of [0, total).
FACEDET_INLINE Range part_of(Index total, Index parts, Index nth) {
  const Index first = total * nth / parts;
  return {first, total * (nth + 1) / parts - first};
}

struct Panel {
  Range outputs, inputs;  // channels
  int pitch;              // outputs.count, rounded up to whole vectors
};

// T is what the GEMM sums in.
template <class T>
class Panels {
 public:
  explicit Panels(const Index (&weight_size)[5]) : group_inputs_(weight_size[kIn]) {
    const Index groups = weight_size[kGroup], size = weight_size[kOut];
    // Groups narrower than a vector share one, each lane reading its own group's channels.
    if (groups > 1 && size == weight_size[kIn] && size < kStep && kStep % size == 0) {
      operand = size == 1 ? Operand::kLanes : Operand::kGroups;
    }
    span_ = lanewise() ? groups * size : size;
    const Index vectors = ceil_div(span_, kStep);
    per_span_ = ceil_div(vectors, kMaxPanelVectors);
    max_pitch = ceil_div(vectors, per_span_) * kStep;
    count = lanewise() ? per_span_ : groups * per_span_;
    taps = weight_size[kTapRow] * weight_size[kTapColumn];
    packed_size = taps * weight_size[kIn] * max_pitch;
  }

  bool lanewise() const { return operand != Operand::kBroadcast; }

  Panel operator[](Index nth) const {
    const Index group = nth / per_span_, first = nth % per_span_ * max_pitch;
    const Range outputs{group * span_ + first, min<Index>(max_pitch, span_ - first)};
    const Range group_inputs{group * group_inputs_, group_inputs_};
    return {outputs, lanewise() ? outputs : group_inputs, int(round_up(outputs.count, kStep))};
  }

  Range outputs_of(Range panels) const {
    const Index first = (*this)[panels.first].outputs.first;
    return {first, (*this)[panels.end() - 1].outputs.end() - first};
  }

  Range inputs_of(Range panels) const {
    const Index first = (*this)[panels.first].inputs.first;
    const Range last = (*this)[panels.first + panels.count - 1].inputs;
    return {first, last.first + last.count - first};
  }

  Operand operand = Operand::kBroadcast;
  Index count, taps, packed_size;
  int max_pitch;

 private:
  static constexpr int kStep = kLanes<T>;

  Index group_inputs_;
  Index span_, per_span_;  // panels divide runs of span_ output channels
};

}  // namespace facedet::FACEDET_ISA
