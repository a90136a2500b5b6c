#include "conv/winograd.h"

#include "conv/activation.h"
#include "conv/patch.h"
#include "conv/target.h"
#include "conv/weights.h"

namespace facedet::FACEDET_ISA {
namespace {

using V = Vec<float>;
constexpr int kStep = kLanes<float>;
// A cell is 4x4 outputs. It reads 6x6 inputs, and is 36 points in the transformed domain.
constexpr int kCell = 4, kSpan = 6, kPoints = kSpan * kSpan;
// A transform fills the reorder window by itself, so the next cells' pixels are prefetched.
constexpr int kCellsAhead = 2;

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

// The interpolation's divisors are left to the output transform, which runs less often than this
// one in the layers with many weights.
struct WeightTransform {
  static constexpr int kIn = 3, kOut = kSpan;
  static FACEDET_INLINE void apply(const V (&g)[kIn], V (&to)[kOut]) {
    const V even_a = g[0] + kA2 * g[2], even_b = g[0] + kB2 * g[2];
    to[0] = g[0];
    to[1] = even_a + kA * g[1];
    to[2] = even_a - kA * g[1];
    to[3] = even_b + kB * g[1];
    to[4] = even_b - kB * g[1];
    to[5] = g[2];
  }
};

struct OutputTransform {
  static constexpr int kIn = kSpan, kOut = kCell;
  static FACEDET_INLINE void apply(const V (&m)[kIn], V (&to)[kOut]) {
    constexpr float kOver0 = 1 / (kA2 * kB2);
    constexpr float kOverA = 1 / (2 * kA2 * (kA2 - kB2)), kOverB = 1 / (2 * kB2 * (kB2 - kA2));
    const V sum_a = m[1] + m[2], gap_a = m[1] - m[2], sum_b = m[3] + m[4], gap_b = m[3] - m[4];
    to[0] = kOver0 * m[0] + kOverA * sum_a + kOverB * sum_b;
    to[1] = kOverA * kA * gap_a + kOverB * kB * gap_b;
    to[2] = kOverA * kA2 * sum_a + kOverB * kB2 * sum_b;
    to[3] = m[5] + kOverA * kA2 * kA * gap_a + kOverB * kB2 * kB * gap_b;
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

// One spare row for each point, for the same reason.
constexpr Index weight_rows(Index inputs) { return inputs | 1; }

void transform_weights(const Panels<float>& panels, const Panel& panel, Range inputs, float* to) {
  constexpr Index kChunk = 16;  // its packed weights stay in the L1 cache
  alignas(64) float packed[9 * kChunk * kStep];
  const Index point_pitch = weight_rows(inputs.count) * panel.pitch;
  for (int lane = 0; lane < panel.pitch; lane += kStep) {
    const Range outputs{panel.outputs.first + lane, lanes_before<float>(panel.outputs.count, lane)};
    for (Index first = 0; first < inputs.count; first += kChunk) {
      const Index count = min(kChunk, inputs.count - first);
      panels.pack({outputs, panel.inputs, kStep}, {inputs.first + first, count}, packed);
      for (Index i = 0; i < count; ++i) {
        float* point = to + (first + i) * panel.pitch + lane;
        transform<WeightTransform>(
            [&](int y, int x) { return load(packed + ((3 * y + x) * count + i) * kStep); },
            [&](int, int, V value) {
              store(point, value);
              point += point_pitch;
            });
      }
    }
  }
}

void transform_inputs(const Patch<float>& patch, Index cells, Index channels, const Points& to) {
  for (Index cell = 0; cell < cells; ++cell) {
    const float* taps[kPoints];
    for (int i = 0; i < kPoints; ++i) taps[i] = patch.table[i * patch.pitch + cell];
    for (Index c = 0; c < channels; c += kStep) {
      const int lanes = lanes_before<float>(channels, c);
      float* point = to.rows[cell] + c;
      transform<InputTransform>(
          [&](int y, int x) {
            const float* from = taps[kSpan * y + x] + c;
            if (x >= kSpan - kCell) __builtin_prefetch(from + kCellsAhead * kCell * channels);
            return load_first(from, lanes);
          },
          [&, pitch = to.pitch](int, int, V value) {
            store(point, value);
            point += pitch;
          });
    }
  }
}

// Returns whether every result is finite.
bool transform_outputs(const ConvProblem<float>& problem, const Points& sums, const Tile& cells,
                       const Tile& pixels, const Panel& panel, const Target<float>& target) {
  const Clamp<float> activate(problem.activation);
  const Index height = pixels.rows.count, width = pixels.columns.count;
  const Index ahead = kCellsAhead * kCell * problem.output.size[kChannel];
  V poison[kCell] = {};  // zero times a value is NaN only if the value is not finite
  float discarded[kMaxPanelVectors * kStep];
  for (Index cell = 0; cell < cells.pixels(); ++cell) {
    const Index band = cell / cells.columns.count, image = band / cells.rows.count;
    const Index top = band % cells.rows.count * kCell, left = cell % cells.columns.count * kCell;
    float* outputs[kCell][kCell];
    for (int y = 0; y < kCell; ++y) {
      for (int x = 0; x < kCell; ++x) {
        const Index pixel = (image * height + top + y) * width + left + x;
        const bool inside = top + y < height && left + x < width;
        outputs[y][x] = inside ? target.pixels[pixel] + target.offset_of(panel) : discarded;
      }
    }
    for (int c = 0; c < panel.pitch; c += kStep) {
      const int lanes = lanes_before<float>(panel.outputs.count, c);
      const V bias = problem.bias ? load_first(problem.bias + panel.outputs.first + c, lanes) : V{};
      const float* points = sums.rows[cell] + c;
      transform<OutputTransform>(
          [&, pitch = sums.pitch](int y, int x) { return load(points + (kSpan * y + x) * pitch); },
          [&](int y, int x, V value) {
            poison[x] += value * 0.0f;
            __builtin_prefetch(outputs[y][x] + c + ahead, 1);
            store_first(outputs[y][x] + c, activate(value + bias), lanes);
          });
    }
  }
  finish_activation(problem.activation, target.pixels, pixels.pixels(), target.offset_of(panel),
                    panel.outputs.count);
  const V total = poison[0] + poison[1] + poison[2] + poison[3];
  return greater_bits<float>(splat(1.0f), total) == (1u << kStep) - 1;
}

Range pixels_of(Range cells, Index size) {
  return {cells.first * kCell, min(cells.count * kCell, size - cells.first * kCell)};
}

Index cell_count(const Image<float>& output) {
  return output.size[kBatch] * ceil_div(output.size[kRow], kCell) *
         ceil_div(output.size[kColumn], kCell);
}

}  // namespace

bool winograd_pays(const ConvProblem<float>& problem) {
  const auto plain = [](const Axis& axis) {
    return axis.stride == 1 && axis.dilation == 1 && !axis.table;
  };
  const Index *size = problem.weight.size, *output = problem.output.size;
  if (!problem.allow_winograd || size[kTapRow] != 3 || size[kTapColumn] != 3 ||
      !plain(problem.rows) || !plain(problem.columns) || size[kIn] < 12 ||
      size[kGroup] * size[kIn] > 4096) {
    return false;
  }
  if (problem.kept_weights) return true;  // they have one form for every size of image
  // In vector multiply-adds for each pair of channels.
  const double cells = cell_count(problem.output), inputs = size[kIn], outputs = size[kOut];
  const double direct = 9.0 * output[kBatch] * output[kRow] * output[kColumn];
  const double transforms = 130 + cells * (260 / max<double>(outputs, kStep) + 260 / inputs);
  return kPoints * max(cells, 4.0) + transforms < 0.9 * direct;
}

bool winograd(const ConvProblem<float>& problem) {
  const Image<float>& output = problem.output;
  const Index channels = problem.input.size[kChannel];
  const Index cells = cell_count(output);
  const Panels<float> panels(problem.weight);
  const int threads =
      threads_worth(problem.threads, 4.0 * cells * panels.count * panels.packed_size / kStep);

  PatchSource<float> source = patch_source(problem);
  source.tap_rows = source.tap_columns = kSpan;
  source.rows.stride = source.columns.stride = kCell;
  // A tile's points should stay in the L2 cache, but each tile reads all the weights.
  const bool many_weights = problem.weight.size[kOut] >= 2 * cells;
  const Index max_cells =
      many_weights ? 64 : clamp<Index>(3072 / (channels + panels.max_pitch), 32, 64);
  const Tiling tiling(output.size[kBatch], ceil_div(output.size[kRow], kCell),
                      ceil_div(output.size[kColumn], kCell), min(max_cells, 32768 / channels),
                      panels.count, threads, many_weights);

  Scratch shared;
  const auto prepare = [&](const Panel& panel, Range inputs, float* to) {
    transform_weights(panels, panel, inputs, to);
  };
  const Index block_inputs = tiling.tasks() <= threads && !problem.kept_weights ? 32 : 128;
  const WeightBlocks blocks(shared, panels, tiling, threads, problem.weight.size[kIn], block_inputs,
                            kPoints, prepare, problem.kept_weights);

  bool finite = true;
  parallel_for(threads, tiling.tasks(), [&](Index begin, Index end) {
    for (Index task = begin; task < end; ++task) {
      const Tile tile = tiling.tile_of(task);
      const Tile pixels{tile.images, pixels_of(tile.rows, output.size[kRow]),
                        pixels_of(tile.columns, output.size[kColumn])};
      const Range mine = tiling.panels_of(task), read = panels.inputs_of(mine);
      Scratch scratch;
      const Points inputs(scratch, tile.pixels(), round_up(read.count, kStep));
      {
        Scratch staging;
        transform_inputs(Patch<float>(staging, source, tile, read), tile.pixels(), read.count,
                         inputs);
      }
      const Points sums(scratch, tile.pixels(), panels.max_pitch);
      const Target<float> target(scratch, output, pixels, panels.max_pitch);
      float* buffer = blocks.take_buffer(scratch);

      for (Index nth = mine.first; nth < mine.first + mine.count; ++nth) {
        const Panel panel = panels[nth];
        for (Index block = 0; block < blocks.count; ++block) {
          const Range block_channels = blocks.inputs_of(block);
          Product<float> product{Operand::kBroadcast,
                                 tile.pixels(),
                                 1,
                                 block_channels.count,
                                 panel.pitch,
                                 inputs.rows,
                                 0,
                                 panel.inputs.first - read.first + block_channels.first,
                                 blocks.fetch(nth, block, buffer),
                                 sums.rows,
                                 0};
          product.accumulate = block > 0;
          for (int point = 0; point < kPoints; ++point) {
            multiply(product);
            product.a_offset += inputs.pitch;
            product.b += weight_rows(block_channels.count) * panel.pitch;
            product.c_offset += sums.pitch;
          }
        }
        if (!transform_outputs(problem, sums, tile, pixels, panel, target)) {
          return __atomic_store_n(&finite, false, __ATOMIC_RELAXED);
        }
        target.deliver(panel);
      }
    }
  });
  return finite;
}

}  // namespace facedet::FACEDET_ISA
