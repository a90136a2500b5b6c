// Packs floating-point weights of any layout as the GEMM reads them. Bfloat16 becomes float.
#pragma once

#include "conv/panels.h"
#include "simd_bfloat16.h"

namespace facedet::FACEDET_ISA {

// Calls emit with each of `length` vectors that hold one element of every filter.
template <class Weight, class Emit>
FACEDET_INLINE void read_across(const Weight* const* filters, Index offset, Index length,
                                Emit emit) {
  using T = Wide<Weight>;
  constexpr int kStep = kLanes<T>;
  for (Index first = 0; first < length; first += kStep) {
    const int lanes = lanes_before<T>(length, first);
    Vec<T> block[kStep];
    FACEDET_UNROLL
    for (int i = 0; i < kStep; ++i)
      block[i] = opaque(load_wide(filters[i] + offset + first, lanes));
    transpose<T>(block);
    FACEDET_UNROLL
    for (int i = 0; i < kStep; ++i) {
      if (i < lanes) emit(block[i]);
    }
  }
}

template <class Weight>
FACEDET_INLINE Vec<Wide<Weight>> gather(const Weight* const* filters, Index offset) {
  using T = Wide<Weight>;
  if constexpr (std::is_same_v<Weight, Bfloat16>) {
    Vec<uint32_t> bits{};
    FACEDET_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) bits[i] = filters[i][offset].bits;
    return Vec<T>(bits << 16);
  } else {
    Vec<T> values{};
    FACEDET_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) values[i] = filters[i][offset];
    return values;
  }
}

template <class Weight, class T>
void pack_filters(const View<Weight, 5>& weight, const Weight* const* filters, Index inputs, T* to,
                  Index pitch) {
  constexpr int kStep = kLanes<T>;
  const Index *size = weight.size, *stride = weight.stride;
  const Index tap_pitch = inputs * pitch, taps = size[kTapRow] * size[kTapColumn];
  const bool taps_adjacent = (size[kTapColumn] == 1 || stride[kTapColumn] == 1) &&
                             (size[kTapRow] == 1 || stride[kTapRow] == size[kTapColumn]);
  if (taps > 1 && taps_adjacent && (inputs == 1 || stride[kIn] == taps)) {
    Index tap = 0;
    return read_across(filters, 0, inputs * taps, [&](Vec<T> values) {
      store(to + tap * tap_pitch, values);
      if (++tap == taps) {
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
        values = load_wide(filters[0] + offset);
      } else {
        values = gather(filters, offset);
      }
      emit(values);
    }
  }
}

// Writes to[tap][input][lane] for some of a group's input channels.
template <class Weight, class T>
void pack_panel(const View<Weight, 5>& weight, const Panel& panel, Range inputs, T* to) {
  constexpr int kStep = kLanes<T>;
  const Index* stride = weight.stride;
  Index group = panel.outputs.first / weight.size[kOut];
  Index member = panel.outputs.first % weight.size[kOut];
  for (int lane = 0; lane < panel.pitch; lane += kStep) {
    const Weight* filters[kStep];  // lanes beyond the panel repeat its last filter
    for (int i = 0; i < kStep; ++i) {
      filters[i] =
          weight.data + group * stride[kGroup] + member * stride[kOut] + inputs.first * stride[kIn];
      if (lane + i + 1 < panel.outputs.count && ++member == weight.size[kOut]) {
        member = 0;
        ++group;
      }
    }
    pack_filters(weight, filters, inputs.count, to + lane, panel.pitch);
  }
}

}  // namespace facedet::FACEDET_ISA
