// Splits the output channels into panels as wide as the GEMM's registers, and packs their weights.
#pragma once

#include "conv/gemm.h"

namespace facedet::FACEDET_ISA {

struct Range {
  Index first, count;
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

template <class T>
class Panels {
 public:
  explicit Panels(const View<T, 5>& weight) : weight_(weight) {
    const Index groups = weight.size[kGroup], size = weight.size[kOut];
    // Groups narrower than a vector share one, each lane reading its own group's channels.
    if (groups > 1 && size == weight.size[kIn] && size < kStep && kStep % size == 0) {
      operand = size == 1 ? Operand::kLanes : Operand::kGroups;
    }
    span_ = lanewise() ? groups * size : size;
    const Index vectors = ceil_div(span_, kStep);
    per_span_ = ceil_div(vectors, kMaxPanelVectors);
    max_pitch = ceil_div(vectors, per_span_) * kStep;
    count = lanewise() ? per_span_ : groups * per_span_;
    taps = weight.size[kTapRow] * weight.size[kTapColumn];
    packed_size = taps * weight.size[kIn] * max_pitch;
  }

  bool lanewise() const { return operand != Operand::kBroadcast; }

  Panel operator[](Index nth) const {
    const Index group = nth / per_span_, first = nth % per_span_ * max_pitch;
    const Range outputs{group * span_ + first, min<Index>(max_pitch, span_ - first)};
    const Range group_inputs{group * weight_.size[kIn], weight_.size[kIn]};
    return {outputs, lanewise() ? outputs : group_inputs, int(round_up(outputs.count, kStep))};
  }

  Range inputs_of(Range panels) const {
    const Index first = (*this)[panels.first].inputs.first;
    const Range last = (*this)[panels.first + panels.count - 1].inputs;
    return {first, last.first + last.count - first};
  }

  // Writes to[tap][input][lane] for some of a group's input channels.
  void pack(const Panel& panel, Range inputs, T* to) const {
    const Index* stride = weight_.stride;
    Index group = panel.outputs.first / weight_.size[kOut];
    Index member = panel.outputs.first % weight_.size[kOut];
    for (int lane = 0; lane < panel.pitch; lane += kStep) {
      const T* filters[kStep];  // lanes beyond the panel repeat its last filter
      for (int i = 0; i < kStep; ++i) {
        filters[i] = weight_.data + group * stride[kGroup] + member * stride[kOut] +
                     inputs.first * stride[kIn];
        if (lane + i + 1 < panel.outputs.count && ++member == weight_.size[kOut]) {
          member = 0;
          ++group;
        }
      }
      pack_filters(filters, inputs.count, to + lane, panel.pitch);
    }
  }

  Operand operand = Operand::kBroadcast;
  Index count, taps, packed_size;
  int max_pitch;

 private:
  static constexpr int kStep = kLanes<T>;

  // Calls emit with each of `length` vectors that hold one element of every filter.
  template <class Emit>
  static FACEDET_INLINE void read_across(const T* const* filters, Index offset, Index length,
                                         Emit emit) {
    for (Index first = 0; first < length; first += kStep) {
      const int lanes = lanes_before<T>(length, first);
      Vec<T> block[kStep];
      FACEDET_UNROLL
      for (int i = 0; i < kStep; ++i)
        block[i] = opaque(load_first(filters[i] + offset + first, lanes));
      transpose<T>(block);
      FACEDET_UNROLL
      for (int i = 0; i < kStep; ++i) {
        if (i < lanes) emit(block[i]);
      }
    }
  }

  void pack_filters(const T* const* filters, Index inputs, T* to, Index pitch) const {
    const Index *size = weight_.size, *stride = weight_.stride;
    const Index tap_pitch = inputs * pitch, tap_count = taps;
    const bool taps_adjacent = (size[kTapColumn] == 1 || stride[kTapColumn] == 1) &&
                               (size[kTapRow] == 1 || stride[kTapRow] == size[kTapColumn]);
    if (taps > 1 && taps_adjacent && (inputs == 1 || stride[kIn] == taps)) {
      Index tap = 0;
      return read_across(filters, 0, inputs * taps, [&](Vec<T> values) {
        store(to + tap * tap_pitch, values);
        if (++tap == tap_count) {
          tap = 0;
          to += pitch;
        }
      });
    }
    bool filters_adjacent = true;
    for (int i = 1; i < kStep; ++i) filters_adjacent &= filters[i] == filters[0] + i;
    const auto emit = [&](Vec<T> values) {
      store(to, values);
      to += pitch;
    };
    for (Index tap = 0; tap < taps; ++tap) {
      Index offset =
          tap / size[kTapColumn] * stride[kTapRow] + tap % size[kTapColumn] * stride[kTapColumn];
      if (stride[kIn] == 1 && inputs > 1) {
        read_across(filters, offset, inputs, emit);
        continue;
      }
      for (Index input = 0; input < inputs; ++input, offset += stride[kIn]) {
        Vec<T> values{};
        if (filters_adjacent) {
          values = load(filters[0] + offset);
        } else {
          FACEDET_UNROLL
          for (int i = 0; i < kStep; ++i) values[i] = filters[i][offset];
        }
        emit(values);
      }
    }
  }

  View<T, 5> weight_;
  Index span_, per_span_;  // panels divide runs of span_ output channels
};

}  // namespace facedet::FACEDET_ISA
