#include "conv/winograd.h"

#include "conv/activation.h"
#include "conv/cells.h"
#include "conv/target.h"
#include "conv/weights.h"

namespace facedet::FACEDET_ISA {
namespace {

using namespace cells;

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
        transform<Evaluation<3>>(
            [&](int y, int x) { return load(packed + ((3 * y + x) * count + i) * kStep); },
            [&](int, int, V value) {
              store(point, value);
              point += point_pitch;
            });
      }
    }
  }
}

// Returns whether every result is finite.
bool transform_outputs(const ConvProblem<float>& problem, const Points& sums, const Tile& cells,
                       const Tile& pixels, const Panel& panel, const Target<float>& target) {
  const Clamp<float> activate(problem.activation);
  const Index height = pixels.rows.count, width = pixels.columns.count;
  const Index ahead = kCellsAhead * kCell * problem.output.size[kChannel];
  V poison[kCell] = {};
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
      transform<Interpolation<kCell>>(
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
  return is_clean(poison[0] + poison[1] + poison[2] + poison[3]);
}

Range pixels_of(Range cells, Index size) {
  return {cells.first * kCell, min(cells.count * kCell, size - cells.first * kCell)};
}

}  // namespace

bool winograd_pays(const ConvProblem<float>& problem) {
  const Index *size = problem.weight.size, *output = problem.output.size;
  if (!suits(problem)) return false;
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

  const PatchSource<float> source = cell_source(problem);
  // A tile's points should stay in the L2 cache, but each tile reads all the weights.
  const bool many_weights = problem.weight.size[kOut] >= 2 * cells;
  const Index max_cells =
      many_weights ? 64 : clamp<Index>(3072 / (channels + panels.max_pitch), 32, 64);
  const Tiling tiling = cell_tiling(output, min(max_cells, kMaxTileChannels / channels),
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
        transform_patch<InputTransform>(Patch<float>(staging, source, tile, read), tile.pixels(),
                                        {0, read.count}, inputs);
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
