// The depthwise micro-kernels. Each lane is a channel. A tile of one row's pixels stays in
// registers, so an input is loaded once for all the taps of a row that read it.
#pragma once

#include "conv/activation.h"
#include "simd_bfloat16.h"

namespace facedet::FACEDET_ISA::depthwise {

constexpr int kStep = kLanes<float>, kTilePixels = kVectorRegisters / 2;

// One row of taps, and the row of the source image that it reads.
template <class T>
struct TapRow {
  const T* source;
  Index filter_offset;
};

// Tiles cross memory a pixel at a time, which the hardware prefetcher follows badly. So each step
// along a row asks for a few more cache lines of what the next row will need.
struct Lookahead {
  static constexpr int kLineBytes = 64;

  FACEDET_INLINE void advance() {
    for (int line = 0; line < lines_per_step; ++line, next += kLineBytes) {
      __builtin_prefetch(reinterpret_cast<const void*>(next));
    }
  }

  uintptr_t next;
  int lines_per_step;
};

// Both images have at least kStep adjacent channels. The last vector of channels overlaps the one
// before, so that none needs a mask. Each vector has a filter: [tap][lane], and then the bias.
template <class T>
struct RowParams {
  const TapRow<T>* tap_rows;
  int tap_row_count;
  Index source_pitch, source_width;
  T* row;  // the results, or for the weight gradient the output's gradient
  Index pitch, width;
  Index channels, padding;
  float* filters;
  Index filter_size;
  Lookahead next_source, next_row;
  Activation activation;
  const T* residual;  // laid out as `row`, or null
};

// Output i of a tile reads source i * Stride + tap.
template <int Taps, int Stride>
struct Forward {
  static constexpr int kTaps = Taps;
  static constexpr Index first_output(Index) { return 0; }
  static constexpr Index first_source(Index x, Index padding) { return x * Stride - padding; }
  static constexpr int sources_for(int outputs) { return (outputs - 1) * Stride + Taps; }
  static constexpr int output_of(int source, int tap) {
    return (source - tap) % Stride == 0 ? (source - tap) / Stride : -1;
  }
};

// The input gradient. Tiles start at a multiple of Stride in the padded row, so that which taps
// reach which outputs is known when compiling.
template <int Taps, int Stride>
struct Transposed {
  static constexpr int kTaps = Taps, kEarlierSources = (Taps - 1) / Stride;
  static constexpr Index first_output(Index padding) { return -(padding % Stride); }
  static constexpr Index first_source(Index x, Index padding) {
    return (x + padding) / Stride - kEarlierSources;
  }
  static constexpr int sources_for(int outputs) {
    return kEarlierSources + (outputs - 1) / Stride + 1;
  }
  static constexpr int output_of(int source, int tap) {
    return (source - kEarlierSources) * Stride + tap;
  }
};

// A tile has `outputs` pixels. Of the sources from its first, [begin, end) are inside the image.
struct TileExtent {
  int outputs, begin, end;
  Index offset;  // of source `begin` in its row
};

template <class Window, class T>
FACEDET_INLINE TileExtent extent_of(const RowParams<T>& p, Index x) {
  const int outputs = min<Index>(p.width - x, kTilePixels);
  const Index first = Window::first_source(x, p.padding);
  return {outputs, int(max<Index>(-first, 0)),
          int(clamp<Index>(p.source_width - first, 0, Window::sources_for(outputs))),
          clamp<Index>(first, 0, p.source_width) * p.source_pitch};
}

// For `outputs` vectors of sums, from pixel x and this channel. It is too large to be unrolled.
template <class T>
__attribute__((noinline)) void finish_sums(const RowParams<T>& p, Index x, Index channel,
                                           float* sums, int outputs) {
  for (int i = 0; p.residual && i < outputs; ++i) {
    const Vec<float> addend = load_wide(p.residual + (x + i) * p.pitch + channel);
    store(sums + i * kStep, load(sums + i * kStep) + addend);
  }
  with_activation<float>(p.activation, [&](auto function) {
    for (int i = 0; i < outputs; ++i) store(sums + i * kStep, function(load(sums + i * kStep)));
  });
}

template <class Window, class T>
FACEDET_INLINE void add_tap_row(Vec<float> (&sums)[kTilePixels], const T* source, Index pitch,
                                const float* taps, const TileExtent& tile) {
  Vec<float> weights[Window::kTaps];
  FACEDET_UNROLL
  for (int tap = 0; tap < Window::kTaps; ++tap) weights[tap] = opaque(load(taps + tap * kStep));
  constexpr int kSources = Window::sources_for(kTilePixels);
  FACEDET_UNROLL
  for (int j = 0; j < kSources; ++j) {
    if (j < Window::kTaps - 1 && j < tile.begin) continue;
    if (j >= tile.end) break;
    const Vec<float> value = opaque(load_wide(source));
    source += pitch;
    FACEDET_UNROLL
    for (int tap = 0; tap < Window::kTaps; ++tap) {
      const int i = Window::output_of(j, tap);
      if (i >= 0 && i < kTilePixels) sums[i] += value * weights[tap];
    }
  }
}

// Window is Forward or Transposed.
template <class Window, class T>
void convolve_row(const RowParams<T>& params) {
  RowParams<T> p = params;  // no store can change a copy
  for (Index x = Window::first_output(p.padding); x < p.width; x += kTilePixels) {
    const TileExtent tile = extent_of<Window>(p, x);
    const float* filter = p.filters;
    for (Index next = 0; next < p.channels; next += kStep, filter += p.filter_size) {
      const Index channel = min(next, p.channels - kStep);
      p.next_row.advance();
      Vec<float> sums[kTilePixels];
      FACEDET_UNROLL
      for (int i = 0; i < kTilePixels; ++i) sums[i] = load(filter + p.filter_size - kStep);
      for (int r = 0; r < p.tap_row_count; ++r) {
        p.next_source.advance();
        add_tap_row<Window>(sums, p.tap_rows[r].source + tile.offset + channel, p.source_pitch,
                            filter + p.tap_rows[r].filter_offset, tile);
      }
      if (p.residual || p.activation.kind > Activation::kRelu6) {
        float values[kTilePixels * kStep];
        FACEDET_UNROLL
        for (int i = 0; i < kTilePixels; ++i) store(values + i * kStep, sums[i]);
        finish_sums(params, x, channel, values, tile.outputs);
        FACEDET_UNROLL
        for (int i = 0; i < kTilePixels; ++i) sums[i] = load(values + i * kStep);
      } else if (p.activation.kind != Activation::kNone) {
        const Clamp<float> activate(p.activation);
        FACEDET_UNROLL
        for (int i = 0; i < kTilePixels; ++i) sums[i] = activate(sums[i]);
      }
      T* to = p.row + max<Index>(x, 0) * p.pitch + channel;
      FACEDET_UNROLL
      for (int i = 0; i < kTilePixels; ++i) {
        if (i == 0 && x < 0) continue;
        if (i >= tile.outputs) break;
        store_rounded(to, sums[i]);
        to += p.pitch;
      }
    }
  }
}

template <int Taps, int Stride, class T>
FACEDET_INLINE void add_tap_row_grad(float* taps, const T* source, Index source_pitch,
                                     const T* grad, Index grad_pitch, const TileExtent& tile) {
  // Three chains of additions would leave the multipliers waiting.
  constexpr int kChains = Taps == 3 ? 2 : 1;
  Vec<float> sums[kChains][Taps] = {}, window[Taps] = {};
  const auto slide = [&](int j) __attribute__((always_inline)) {
    FACEDET_UNROLL
    for (int tap = 1; tap < Taps; ++tap) window[tap - 1] = window[tap];
    window[Taps - 1] = Vec<float>{};
    if (__builtin_expect((j >= Taps - 1 || j >= tile.begin) && j < tile.end, true)) {
      window[Taps - 1] = load_wide(source);
      source += source_pitch;
    }
  };
  FACEDET_UNROLL
  for (int j = 0; j < Taps - Stride; ++j) slide(j);
  FACEDET_UNROLL
  for (int i = 0; i < kTilePixels; ++i, grad += grad_pitch) {
    if (i >= tile.outputs) break;
    FACEDET_UNROLL
    for (int j = Taps - Stride; j < Taps; ++j) slide(i * Stride + j);
    const Vec<float> value = opaque(load_wide(grad));
    FACEDET_UNROLL
    for (int tap = 0; tap < Taps; ++tap) sums[i % kChains][tap] += value * window[tap];
  }
  FACEDET_UNROLL
  for (int tap = 0; tap < Taps; ++tap) {
    if constexpr (kChains == 2) sums[0][tap] += sums[1][tap];
    store(taps + tap * kStep, load(taps + tap * kStep) + sums[0][tap]);
  }
}

// Adds this row's part of the weight gradient to the filters.
template <int Taps, int Stride, class T>
void add_row_to_filters(const RowParams<T>& params) {
  RowParams<T> p = params;
  for (Index x = 0; x < p.width; x += kTilePixels) {
    const TileExtent tile = extent_of<Forward<Taps, Stride>>(p, x);
    float* filter = p.filters;
    for (Index next = 0; next < p.channels; next += kStep, filter += p.filter_size) {
      const Index channel = min(next, p.channels - kStep);
      p.next_row.advance();
      for (int r = 0; r < p.tap_row_count; ++r) {
        p.next_source.advance();
        add_tap_row_grad<Taps, Stride>(filter + p.tap_rows[r].filter_offset,
                                       p.tap_rows[r].source + tile.offset + channel, p.source_pitch,
                                       p.row + x * p.pitch + channel, p.pitch, tile);
      }
    }
  }
}

}  // namespace facedet::FACEDET_ISA::depthwise
