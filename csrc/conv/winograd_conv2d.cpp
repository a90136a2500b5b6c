// One call of Winograd's method: its tasks, its guard, and direct sums for the cells that fail it.
#include "conv/direct.h"
#include "conv/winograd.h"
#include "conv/winograd_guard.h"
#include "conv/winograd_trust.h"

namespace facedet::FACEDET_ISA {
namespace {

using namespace cells;

// Winograd is two to three times as fast, so from this share of unsafe cells it saves nothing.
constexpr double kHopelessShare = 0.6;
// A block that is transformed just before its use must stay in the L2 cache.
constexpr Index kFreshBlockInputs = 32;

// Calls visit(pixels) for each run of unsafe cells along a row, at most `max_cells` long.
template <class Visit>
void for_each_unsafe_run(const Image<float>& output, const WinogradGuard& guard, Index max_cells,
                         Visit visit) {
  const Index rows = ceil_div(output.size[kRow], kCell);
  const Index columns = ceil_div(output.size[kColumn], kCell);
  for (Index image = 0; image < output.size[kBatch]; ++image) {
    for (Index row = 0; row < rows; ++row) {
      for (Index first = 0; first < columns;) {
        const Index limit = min(first + max_cells, columns);
        Index end = first;
        while (end < limit && guard.is_unsafe({image, row, end})) ++end;
        if (end > first) visit(pixels_of({{image, 1}, {row, 1}, {first, end - first}}, output));
        first = max(end, first + 1);
      }
    }
  }
}

// False if so many are unsafe that the whole output is better summed directly.
bool sum_unsafe_cells(const ConvProblem<float>& problem, const WinogradGuard& guard,
                      Range some_panels) {
  DirectConv<float> direct(problem);
  const Index max_cells = max<Index>(direct.max_tile_pixels() / (kCell * kCell), 1);
  Index count = 0, pixels = 0;
  for_each_unsafe_run(problem.output, guard, max_cells, [&](const Tile& run) {
    ++count;
    pixels += run.pixels();
  });
  if (count == 0) return true;
  if (pixels > kHopelessShare * pixel_count(problem.output)) return false;
  Scratch scratch;
  Tile *runs = scratch.take<Tile>(count), *next = runs;
  for_each_unsafe_run(problem.output, guard, max_cells, [&](const Tile& run) { *next++ = run; });
  direct.run(problem, runs, count, some_panels);
  return true;
}

// Returns whether its results are finite. A tile of mostly unsafe cells is left to direct sums.
bool compute_guarded(const WinogradConv& layer, const ConvProblem<float>& problem,
                     const WinogradGuard& guard, const Tile& tile, Range some_panels) {
  const Range channels = layer.panels().inputs_of(some_panels);
  Scratch scratch;
  Index unsafe = 0;
  const auto check = [&](Position cell, const float* const* pixels) {
    unsafe += !guard.check(cell, pixels, channels);
  };
  const Points inputs = transform_inputs(scratch, problem, tile, channels, check);
  if (unsafe <= kHopelessShare * tile.pixels()) {
    return layer.compute(problem, inputs, tile, some_panels, nullptr);
  }
  for_each_position(
      tile, [&](Index image, Index row, Index column) { guard.mark_unsafe({image, row, column}); });
  return true;
}

class Call {
 public:
  explicit Call(const ConvProblem<float>& problem)
      : problem_(problem),
        panels_(problem.weight.size),
        threads_(threads_worth(problem.threads, cycles())),
        tiling_(choose_tiling()),
        // Then few tasks read each weight, and transforming it twice beats a trip to memory.
        has_fresh_weights_(tiling_.tasks() <= threads_),
        layer_(problem.weight, has_fresh_weights_ ? kFreshBlockInputs : kBlockInputs) {}

  bool run() {
    if (!has_fresh_weights_) layer_.transform_all_weights(shared_, threads_, nullptr);
    return compute_unguarded(nullptr);
  }

  // Cells can be checked only once all the weights are measured.
  bool run_guarded() {
    const ChannelTrust channel_trust(shared_, problem_.weight);
    if (has_fresh_weights_) {
      if (!compute_unguarded(&channel_trust)) return false;
    } else {
      layer_.transform_all_weights(shared_, threads_, &channel_trust);
      const double kernels = double(panels_.count) * panels_.packed_size / 9;
      parallel_tasks(threads_worth(threads_, kernels / kStep), panels_.count,
                     [&](Index panel) { channel_trust.weigh_panel(panel); });
    }
    const float* trust = channel_trust.weigh_layer();
    if (!trust) return false;
    const WinogradGuard guard(shared_, problem_, trust);
    const auto compute = [&](const Tile& tile, Range some_panels, bool) {
      return compute_guarded(layer_, problem_, guard, tile, some_panels);
    };
    if (has_fresh_weights_) {
      check_cells(guard);
    } else if (!all_tasks(compute)) {
      return false;
    }
    return sum_unsafe_cells(problem_, guard, {0, panels_.count});
  }

 private:
  double cycles() const {
    constexpr double kFmasPerTap = double(kPoints) / 9;
    return kFmasPerTap * cell_count(problem_.output) * panels_.count * panels_.packed_size / kStep;
  }

  Tiling choose_tiling() const {
    // A tile's points should stay in the L2 cache, but each tile reads all the weights.
    const bool many_weights = problem_.weight.size[kOut] >= 2 * cell_count(problem_.output);
    const Index channels = problem_.input.size[kChannel];
    const Index max_cells =
        many_weights ? most_tile_cells(channels) : cached_tile_cells(channels, panels_.max_pitch);
    return cell_tiling(problem_.output, max_cells, panels_.count, threads_, many_weights);
  }

  // Whether compute(tile, panels, whether it is the first tile) is true for every task.
  template <class Compute>
  bool all_tasks(Compute compute) const {
    bool all = true;
    parallel_tasks(threads_, tiling_.tasks(), [&](Index task) {
      if (!compute(tiling_.tile_of(task), tiling_.panels_of(task), task % tiling_.tiles() == 0)) {
        __atomic_store_n(&all, false, __ATOMIC_RELAXED);
      }
    });
    return all;
  }

  // Returns whether the results are finite. `trust`, if not null, measures the fresh weights.
  bool compute_unguarded(const ChannelTrust* trust) const {
    return all_tasks([&](const Tile& tile, Range some_panels, bool is_first_tile) {
      Scratch scratch;
      const Points inputs =
          transform_inputs(scratch, problem_, tile, panels_.inputs_of(some_panels));
      return layer_.compute(problem_, inputs, tile, some_panels, is_first_tile ? trust : nullptr);
    });
  }

  void check_cells(const WinogradGuard& guard) const {
    const Range channels{0, problem_.input.size[kChannel]};
    const double vectors = double(kPoints) * cell_count(problem_.output) * channels.count / kStep;
    const int threads = threads_worth(threads_, 3 * vectors);
    const Tiling tiling =
        cell_tiling(problem_.output, most_tile_cells(channels.count), 1, threads, false);
    parallel_tasks(threads, tiling.tasks(), [&](Index task) {
      Scratch scratch;
      const Tile tile = tiling.tile_of(task);
      const Patch<float> patch(scratch, cell_source(problem_), tile, channels);
      for_each_cell<kSpan>(patch, tile, [&](Index, Position cell, const float* const* pixels) {
        guard.check(cell, pixels, channels);
      });
    });
  }

  const ConvProblem<float>& problem_;
  const Panels<float> panels_;
  const int threads_;
  const Tiling tiling_;
  const bool has_fresh_weights_;
  WinogradConv layer_;
  Scratch shared_;
};

}  // namespace

GuardedWinogradConv::GuardedWinogradConv(const ConvProblem<float>& problem, Storage& storage)
    : layer_(problem.weight, kBlockInputs) {
  Scratch scratch;
  const ChannelTrust channel_trust(scratch, problem.weight);
  layer_.transform_all_weights(storage, 1, &channel_trust);
  for (Index panel = 0; panel < layer_.panels().count; ++panel) channel_trust.weigh_panel(panel);
  if (const float* trust = channel_trust.weigh_layer()) {
    trust_ = storage.take<float>(channel_trust.size());
    __builtin_memcpy(trust_, trust, channel_trust.size() * sizeof(float));
  }
}

void GuardedWinogradConv::run_alone(const ConvProblem<float>& problem, Range some_panels) const {
  Scratch scratch;
  const WinogradGuard guard(scratch, problem, trust_);
  bool is_finite = true;
  const auto compute_tile = [&](const Tile& tile) {
    is_finite &= compute_guarded(layer_, problem, guard, tile, some_panels);
  };
  for_each_tile(problem.output, layer_.max_tile_cells(), compute_tile, kCell);
  if (!is_finite || !sum_unsafe_cells(problem, guard, some_panels)) {
    DirectConv<float>(problem).run_alone(problem, some_panels);
  }
}

bool winograd_pays(const ConvProblem<float>& problem) {
  if (problem.algorithm == Algorithm::kDirect || !suits(problem)) return false;
  constexpr double kWeightTransformCost = 130;
  // The GEMM's shortest tile has four rows.
  const double cells = max<Index>(cell_count(problem.output), 4);
  const double cost = kPoints * cells + kWeightTransformCost + transform_cost(problem);
  return cost < 0.9 * direct_cost(problem);
}

bool winograd_conv2d(const ConvProblem<float>& problem) {
  Call call(problem);
  return problem.algorithm == Algorithm::kAuto ? call.run_guarded() : call.run();
}

}  // namespace facedet::FACEDET_ISA
