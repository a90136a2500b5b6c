#include "conv/winograd.h"

#include "conv/activation.h"
#include "conv/packing.h"
#include "conv/target.h"
#include "conv/winograd_trust.h"

namespace facedet::FACEDET_ISA {
namespace {

using namespace cells;

// An odd number of rows apart, the points spread over the cache.
constexpr Index weight_rows(Index inputs) { return inputs | 1; }

// The nine cache lines of one filter's kernels for a run of inputs, in either of torch's layouts.
FACEDET_INLINE void prefetch_kernels(const View<float, 5>& weight, Index filter,
                                     Index first_input) {
  const float* start =
      weight.data + filter * weight.stride[kOut] + first_input * weight.stride[kIn];
  const Index step = weight.stride[kIn] == 1 ? weight.stride[kTapColumn] : ChannelTrust::kRun;
  FACEDET_UNROLL
  for (int line = 0; line < 9; ++line) __builtin_prefetch(start + line * step, 0, 2);
}

// `trust` may be null.
void transform_weights(const View<float, 5>& weight, const Panel& panel, Index nth_panel,
                       Range inputs, float* to, const ChannelTrust* trust) {
  constexpr Index kRun = ChannelTrust::kRun;  // its packed weights stay in the L1 cache
  alignas(64) float packed[9 * kRun * kStep];
  const Index point_pitch = weight_rows(inputs.count) * panel.pitch;
  for (int lane = 0; lane < panel.pitch; lane += kStep) {
    const Range outputs{panel.outputs.first + lane, lanes_before<float>(panel.outputs.count, lane)};
    for (Index first = 0; first < inputs.count; first += kRun) {
      const Range run{inputs.first + first, min(kRun, inputs.count - first)};
      pack_panel(weight, {outputs, panel.inputs, kStep}, run, packed);
      auto meter = trust ? trust->meter(nth_panel, lane, run.first) : ChannelTrust::Meter{};
      for (Index i = 0; i < run.count; ++i) {
        if (i < outputs.count) prefetch_kernels(weight, outputs.first + i, run.end());
        V taps[3][3];
        FACEDET_UNROLL
        for (int tap = 0; tap < 9; ++tap) {
          taps[tap / 3][tap % 3] = load(packed + (tap * run.count + i) * kStep);
        }
        if (trust) meter.add(taps);
        float* point = to + (first + i) * panel.pitch + lane;
        transform<Evaluation<3>>([&](int y, int x) { return taps[y][x]; },
                                 [&](int, int, V value) {
                                   store(point, value);
                                   point += point_pitch;
                                 });
      }
      if (trust) meter.finish();
    }
  }
}

// Returns whether every result is finite.
template <bool HasResidual>
bool transform_outputs(const ConvProblem<float>& problem, const Points& sums, const Tile& cells,
                       const Tile& pixels, const Panel& panel, const Target<float>& target) {
  const Clamp<float> activate(problem.activation);
  const Index height = pixels.rows.count, width = pixels.columns.count;
  const Index ahead = kCellsAhead * kCell * problem.output.size[kChannel];
  const Index to_residual = HasResidual ? residual_offset(problem) : 0;
  V poison[kCell] = {};
  float discarded[kMaxPanelVectors * kStep] = {};
  for (Index cell = 0; cell < cells.pixels(); ++cell) {
    const Index band = cell / cells.columns.count, image = band / cells.rows.count;
    const Index top = band % cells.rows.count * kCell, left = cell % cells.columns.count * kCell;
    float* outputs[kCell][kCell];
    const float* residuals[kCell][kCell];
    for (int y = 0; y < kCell; ++y) {
      for (int x = 0; x < kCell; ++x) {
        const Index pixel = (image * height + top + y) * width + left + x;
        const bool inside = top + y < height && left + x < width;
        outputs[y][x] = inside ? target.pixels[pixel] + target.offset_of(panel) : discarded;
        if (HasResidual) residuals[y][x] = inside ? outputs[y][x] + to_residual : discarded;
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
            if (HasResidual) value += load_first(residuals[y][x] + c, lanes);
            store_first(outputs[y][x] + c, activate(value + bias), lanes);
          });
    }
  }
  finish_activation(problem.activation, target.pixels, pixels.pixels(), target.offset_of(panel),
                    panel.outputs.count);
  return is_clean(poison[0] + poison[1] + poison[2] + poison[3]);
}

}  // namespace

auto WinogradConv::transformer(const ChannelTrust* trust) const {
  return [this, trust](Index nth, Range inputs, float* to) {
    transform_weights(weight_, panels_[nth], nth, inputs, to, trust);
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

template <class Memory>
void WinogradConv::transform_all_weights(Memory& memory, int threads, const ChannelTrust* trust) {
  blocks_.pack_all(memory, threads, transformer(trust));
}

template void WinogradConv::transform_all_weights(Scratch&, int, const ChannelTrust*);
template void WinogradConv::transform_all_weights(Storage&, int, const ChannelTrust*);

void WinogradConv::run_alone(const ConvProblem<float>& problem, Range some_panels) const {
  const auto compute_tile = [&](const Tile& tile) {
    Scratch scratch;
    const Points inputs = transform_inputs(scratch, problem, tile, panels_.inputs_of(some_panels));
    compute(problem, inputs, tile, some_panels, nullptr);
  };
  for_each_tile(problem.output, max_tile_cells_, compute_tile, kCell);
}

bool WinogradConv::compute(const ConvProblem<float>& problem, const Points& inputs,
                           const Tile& tile, Range some_panels, const ChannelTrust* trust) const {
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
      const Index point_pitch = weight_rows(channels.count) * panel.pitch;
      params.depth = channels.count;
      params.a_offset = panel.inputs.first - first_channel + channels.first;
      params.b = blocks_.fetch(nth, block, buffer, transformer(trust));
      params.c_offset = 0;
      params.accumulate = block > 0;
      for (int point = 0; point < kPoints; ++point) {
        if (!buffer) params.next_b = params.b + point_pitch;
        gemm(params);
        params.a_offset += inputs.pitch;
        params.b += point_pitch;
        params.c_offset += sums.pitch;
      }
    }
    if (trust) trust->weigh_panel(nth);
    const auto finish = problem.residual ? transform_outputs<true> : transform_outputs<false>;
    is_finite &= finish(problem, sums, tile, pixels, panel, target);
    target.deliver(panel);
  }
  return is_finite;
}

}  // namespace facedet::FACEDET_ISA
