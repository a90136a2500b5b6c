#include "conv/winograd.h"

#include "conv/activation.h"
#include "conv/packing.h"
#include "conv/target.h"
#include "conv/winograd_guard.h"

namespace facedet::FACEDET_ISA {
namespace {

using namespace cells;

// An odd number of rows apart, the points spread over the cache.
constexpr Index weight_rows(Index inputs) { return inputs | 1; }

void transform_weights(const View<float, 5>& weight, const Panel& panel, Index nth_panel,
                       Range inputs, float* to, const WinogradGuard* guard) {
  constexpr Index kChunk = WinogradGuard::kInputRun;  // its packed weights stay in the L1 cache
  alignas(64) float packed[9 * kChunk * kStep];
  const Index point_pitch = weight_rows(inputs.count) * panel.pitch;
  for (int lane = 0; lane < panel.pitch; lane += kStep) {
    const Range outputs{panel.outputs.first + lane, lanes_before<float>(panel.outputs.count, lane)};
    for (Index first = 0; first < inputs.count; first += kChunk) {
      const Index count = min(kChunk, inputs.count - first);
      const Range chunk{inputs.first + first, count};
      pack_panel(weight, {outputs, panel.inputs, kStep}, chunk, packed);
      if (guard) guard->measure_kernels(nth_panel, lane, chunk, packed);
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

}  // namespace

auto WinogradConv::transformer(const WinogradGuard* guard) const {
  return [this, guard](Index nth, Range inputs, float* to) {
    transform_weights(weight_, panels_[nth], nth, inputs, to, guard);
  };
}

WinogradConv::WinogradConv(const View<float, 5>& weight, Index block_inputs)
    : weight_(weight),
      panels_(weight.size),
      blocks_(panels_, weight.size[kIn], block_inputs, kPoints),
      max_tile_cells_(
          cached_tile_cells(weight.size[kGroup] * weight.size[kIn], panels_.max_pitch)) {}

WinogradConv::WinogradConv(const ConvProblem<float>& problem, Storage& storage)
    : WinogradConv(problem.weight, kBlockInputs) {
  blocks_.pack_all(storage, 1, transformer(nullptr));
}

void WinogradConv::transform_all_weights(Scratch& scratch, int threads,
                                         const WinogradGuard* guard) {
  blocks_.pack_all(scratch, threads, transformer(guard));
}

void WinogradConv::run_alone(const ConvProblem<float>& problem) const {
  const auto compute_tile = [&](const Tile& tile) {
    Scratch scratch;
    const Points inputs =
        transform_inputs(scratch, problem, tile, {0, problem.input.size[kChannel]});
    compute(problem, inputs, tile, {0, panels_.count}, nullptr);
  };
  for_each_tile(problem.output, max_tile_cells_, compute_tile, kCell);
}

bool WinogradConv::compute(const ConvProblem<float>& problem, const Points& inputs,
                           const Tile& tile, Range some_panels, const WinogradGuard* guard) const {
  const Tile pixels = pixels_of(tile, problem.output);
  const Index first_channel = panels_.inputs_of(some_panels).first;
  Scratch scratch;
  const Points sums(scratch, tile.pixels(), panels_.max_pitch);
  const Target<float> target(scratch, problem.output, pixels, panels_.max_pitch);
  float* buffer = blocks_.take_buffer(scratch);
  GemmParams<float> params;
  params.rows = tile.pixels();
  params.a = inputs.rows;
  params.c = sums.rows;
  bool is_finite = true;
  for (Index nth = some_panels.first; nth < some_panels.end(); ++nth) {
    const Panel panel = panels_[nth];
    params.width = panel.pitch;
    for (Index block = 0; block < blocks_.count; ++block) {
      const Range channels = blocks_.inputs_of(block);
      params.depth = channels.count;
      params.a_offset = panel.inputs.first - first_channel + channels.first;
      params.b = blocks_.fetch(nth, block, buffer, transformer(guard));
      params.c_offset = 0;
      params.accumulate = block > 0;
      for (int point = 0; point < kPoints; ++point) {
        gemm(params);
        params.a_offset += inputs.pitch;
        params.b += weight_rows(channels.count) * panel.pitch;
        params.c_offset += sums.pitch;
      }
    }
    if (guard) guard->weigh_panel(nth);
    is_finite &= transform_outputs(problem, sums, tile, pixels, panel, target);
    target.deliver(panel);
  }
  return is_finite;
}

}  // namespace facedet::FACEDET_ISA
