// The cells of Winograd's method, and their transforms.
#pragma once

#include "conv/patch.h"

namespace facedet::FACEDET_ISA::cells {

using V = Vec<float>;
constexpr int kStep = kLanes<float>;
// A cell is 4x4 outputs. It reads 6x6 inputs, and is 36 points in the transformed domain.
constexpr int kCell = 4, kSpan = 6, kPoints = kSpan * kSpan;
// A transform fills the reorder window by itself, so the next cells' pixels are prefetched.
constexpr int kCellsAhead = 2;
// Over all its cells, which keeps a tile's points under 5 MB.
constexpr Index kMaxTileChannels = 32768;

// Weights are transformed and multiplied this many input channels at a time.
constexpr Index kBlockInputs = 128;

// The polynomials are evaluated at 0, +-kA, +-kB and infinity. The textbook's 1 and 2 have about
// twice the rounding error.
constexpr float kA = 0.625, kB = 1.5, kA2 = kA * kA, kB2 = kB * kB;

struct InputTransform {
  static constexpr int kIn = kSpan, kOut = kSpan;
  static FACEDET_INLINE void apply(const V (&d)[kIn], V (&to)[kOut]) {
    const V even_a = d[4] - kB2 * d[2], odd_a = d[3] - kB2 * d[1];
    const V even_b = d[4] - kA2 * d[2], odd_b = d[3] - kA2 * d[1];
    to[0] = (d[4] - (kA2 + kB2) * d[2]) + kA2 * kB2 * d[0];
    to[1] = even_a + kA * odd_a;
    to[2] = even_a - kA * odd_a;
    to[3] = even_b + kB * odd_b;
    to[4] = even_b - kB * odd_b;
    to[5] = (d[5] - (kA2 + kB2) * d[3]) + kA2 * kB2 * d[1];
  }
};

// A polynomial's values at the six points: of a filter's 3 taps, or of a cell's 4 gradients.
template <int Terms>
struct Evaluation {
  static constexpr int kIn = Terms, kOut = kSpan;
  static FACEDET_INLINE void apply(const V (&g)[kIn], V (&to)[kOut]) {
    const V even_a = g[0] + kA2 * g[2], even_b = g[0] + kB2 * g[2];
    const V odd_a = Terms == 3 ? g[1] : g[1] + kA2 * g[Terms - 1];
    const V odd_b = Terms == 3 ? g[1] : g[1] + kB2 * g[Terms - 1];
    to[0] = g[0];
    to[1] = even_a + kA * odd_a;
    to[2] = even_a - kA * odd_a;
    to[3] = even_b + kB * odd_b;
    to[4] = even_b - kB * odd_b;
    to[5] = g[Terms - 1];
  }
};

// Its transpose, with the interpolation's divisors: to a cell's 4 outputs, or 3 taps' gradients.
template <int Terms>
struct Interpolation {
  static constexpr int kIn = kSpan, kOut = Terms;
  static FACEDET_INLINE void apply(const V (&m)[kIn], V (&to)[kOut]) {
    constexpr float kOver0 = 1 / (kA2 * kB2);
    constexpr float kOverA = 1 / (2 * kA2 * (kA2 - kB2)), kOverB = 1 / (2 * kB2 * (kB2 - kA2));
    const V sum_a = m[1] + m[2], gap_a = m[1] - m[2], sum_b = m[3] + m[4], gap_b = m[3] - m[4];
    to[0] = kOver0 * m[0] + kOverA * sum_a + kOverB * sum_b;
    to[1] = kOverA * kA * gap_a + kOverB * kB * gap_b;
    if constexpr (Terms == 3) {
      to[2] = m[5] + kOverA * kA2 * sum_a + kOverB * kB2 * sum_b;
    } else {
      to[2] = kOverA * kA2 * sum_a + kOverB * kB2 * sum_b;
      to[3] = m[5] + kOverA * kA2 * kA * gap_a + kOverB * kB2 * kB * gap_b;
    }
  }
};

// Down the columns, then along the rows. read(y, x) gives a value and write(y, x, value) takes one.
template <class Transform, class Read, class Write>
FACEDET_INLINE void transform(Read read, Write write) {
  V halfway[Transform::kOut][Transform::kIn], line[Transform::kIn], result[Transform::kOut];
  FACEDET_UNROLL
  for (int x = 0; x < Transform::kIn; ++x) {
    FACEDET_UNROLL
    for (int y = 0; y < Transform::kIn; ++y) line[y] = read(y, x);
    Transform::apply(line, result);
    FACEDET_UNROLL
    for (int y = 0; y < Transform::kOut; ++y) halfway[y][x] = result[y];
  }
  FACEDET_UNROLL
  for (int y = 0; y < Transform::kOut; ++y) {
    Transform::apply(halfway[y], result);
    FACEDET_UNROLL
    for (int x = 0; x < Transform::kOut; ++x) write(y, x, result[x]);
  }
}

// [point][cell][channel]. An odd number of cache lines apart, the points spread over the cache.
struct Points {
  Points(Scratch& scratch, Index cells, Index channels)
      : pitch(round_up(cells * channels, 32) + 16),
        data(scratch.take<float>(kPoints * pitch)),
        rows(scratch.take<float*>(cells + kSpareRows)) {
    for (Index i = 0; i < cells + kSpareRows; ++i) rows[i] = data + min(i, cells - 1) * channels;
  }

  Index pitch;
  float* data;
  float** rows;
};

struct Position {
  Index image, row, column;
};

// Calls visit(nth, position, pixels) for each cell of a patch that has a tap for each of a cell's
// Side x Side pixels.
template <int Side, class Visit>
FACEDET_INLINE void for_each_cell(const Patch<float>& patch, const Tile& tile, Visit visit) {
  Index nth = 0;
  for_each_position(tile, [&](Index image, Index row, Index column) {
    const float* pixels[Side * Side];
    for (int i = 0; i < Side * Side; ++i) pixels[i] = patch.indirection[i * patch.pitch + nth];
    visit(nth++, Position{image, row, column}, pixels);
  });
}

template <class Transform>
void transform_cell(const float* const* pixels, Range channels, float* points, Index pitch) {
  constexpr int kSide = Transform::kIn;
  for (Index c = 0; c < channels.count; c += kStep) {
    const int lanes = lanes_before<float>(channels.count, c);
    float* point = points + c;
    transform<Transform>(
        [&, first = channels.first + c](int y, int x) {
          const float* from = pixels[kSide * y + x] + first;
          if (x >= kSide - kCell) __builtin_prefetch(from + kCellsAhead * kCell * channels.count);
          return load_first(from, lanes);
        },
        [&](int, int, V value) {
          store(point, value);
          point += pitch;
        });
  }
}

// Each "pixel" of this source is a cell, and its taps are the inputs that the cell reads.
inline PatchSource<float> cell_source(const ConvProblem<float>& problem) {
  PatchSource<float> source = patch_source(problem);
  source.tap_rows = source.tap_columns = kSpan;
  source.rows.stride = source.columns.stride = kCell;
  return source;
}

// The transformed input of a tile, in memory taken from `scratch`. inspect(position, pixels) sees
// each cell while it is in the L1 cache.
template <class Inspect>
Points transform_inputs(Scratch& scratch, const ConvProblem<float>& problem, const Tile& tile,
                        Range channels, Inspect inspect) {
  const Points points(scratch, tile.pixels(), round_up(channels.count, kStep));
  Scratch staging;
  const Patch<float> patch(staging, cell_source(problem), tile, channels);
  for_each_cell<kSpan>(patch, tile, [&](Index nth, Position cell, const float* const* pixels) {
    transform_cell<InputTransform>(pixels, {0, channels.count}, points.rows[nth], points.pitch);
    inspect(cell, pixels);
  });
  return points;
}

inline Points transform_inputs(Scratch& scratch, const ConvProblem<float>& problem,
                               const Tile& tile, Range channels) {
  return transform_inputs(scratch, problem, tile, channels, [](Position, const float* const*) {});
}

inline Tile pixels_of(const Tile& cells, const Image<float>& output) {
  const auto along = [](Range range, Index size) {
    return Range{range.first * kCell, min(range.count * kCell, size - range.first * kCell)};
  };
  return {cells.images, along(cells.rows, output.size[kRow]),
          along(cells.columns, output.size[kColumn])};
}

inline Index most_tile_cells(Index channels) {
  return clamp<Index>(kMaxTileChannels / channels, 1, 64);
}

// As many as keep the points of the input and of one panel's sums in the L2 cache, but enough to
// fill the GEMM's tiles.
inline Index cached_tile_cells(Index channels, Index panel_width) {
  constexpr Index kCachedChannels = (432 << 10) / (kPoints * sizeof(float));
  return min(max<Index>(kCachedChannels / (channels + panel_width), 32), most_tile_cells(channels));
}

inline Tiling cell_tiling(const Image<float>& output, Index max_cells, Index panels, int threads,
                          bool split_panels) {
  return {output.size[kBatch],
          ceil_div(output.size[kRow], kCell),
          ceil_div(output.size[kColumn], kCell),
          max_cells,
          panels,
          threads,
          split_panels};
}

inline Index cell_count(const Image<float>& output) {
  return output.size[kBatch] * ceil_div(output.size[kRow], kCell) *
         ceil_div(output.size[kColumn], kCell);
}

inline bool suits(const ConvProblem<float>& problem) {
  const auto plain = [](const Axis& axis) {
    return axis.stride == 1 && axis.dilation == 1 && !axis.table;
  };
  const Index* size = problem.weight.size;
  return size[kTapRow] == 3 && size[kTapColumn] == 3 && plain(problem.rows) &&
         plain(problem.columns) && size[kIn] >= 12 && size[kGroup] * size[kIn] <= 4096;
}

// Costs are in vector multiply-adds for each pair of channels, fitted to timings of both methods.
inline double direct_cost(const ConvProblem<float>& problem) {
  return 9.0 * pixel_count(problem.output);
}

// Of the images on both sides. Each channel's transform is shared by all those on the other side.
inline double transform_cost(const ConvProblem<float>& problem) {
  constexpr double kCellTransformCost = 260;
  const double inputs = problem.weight.size[kIn];
  const double outputs = max<Index>(problem.weight.size[kOut], kStep);
  return cell_count(problem.output) * (kCellTransformCost / outputs + kCellTransformCost / inputs);
}

// `poison` is a sum of zero times each value, which is NaN only if one was not finite.
inline bool is_clean(V poison) {
  return greater_bits<float>(splat(1.0f), poison) == (1u << kStep) - 1;
}

}  // namespace facedet::FACEDET_ISA::cells
