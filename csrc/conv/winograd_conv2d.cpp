// One call of Winograd's method: its tasks, its guard, and direct sums for the cells that fail it.
#include "conv/direct.h"
#include "conv/winograd.h"
#include "conv/winograd_guard.h"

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
        while (end < limit && guard.is_unsafe(image, row, end)) ++end;
        if (end > first) visit(pixels_of({{image, 1}, {row, 1}, {first, end - first}}, output));
        first = max(end, first + 1);
      }
    }
  }
}

// False if so many are unsafe that the whole output is better summed directly.
bool sum_unsafe_cells(const ConvProblem<float>& problem, const WinogradGuard& guard) {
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
  direct.run(problem, runs, count);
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
    parallel_tasks(threads_, tiling_.tasks(), [&](Index task) { compute(task, nullptr, nullptr); });
    return is_finite_;
  }

  // Cells can be checked only once all the weights are measured.
  bool run_guarded() {
    const WinogradGuard guard(shared_, problem_, panels_);
    const bool is_worthwhile = has_fresh_weights_ ? check_after(guard) : check_before(guard);
    return is_worthwhile && is_finite_ && sum_unsafe_cells(problem_, guard);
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

  bool check_before(const WinogradGuard& guard) {
    layer_.transform_all_weights(shared_, threads_, &guard);
    const double kernels = double(panels_.count) * panels_.packed_size / 9;
    parallel_tasks(threads_worth(threads_, kernels / 4), panels_.count,
                   [&](Index panel) { guard.weigh_panel(panel); });
    if (!guard.weigh_layer()) return false;
    parallel_tasks(threads_, tiling_.tasks(), [&](Index task) { compute(task, &guard, nullptr); });
    return true;
  }

  bool check_after(const WinogradGuard& guard) {
    parallel_tasks(threads_, tiling_.tasks(), [&](Index task) {
      const bool is_first_tile = task % tiling_.tiles() == 0;
      compute(task, nullptr, is_first_tile ? &guard : nullptr);
    });
    if (!guard.weigh_layer()) return false;
    const Range channels{0, problem_.input.size[kChannel]};
    const Index count = cell_count(problem_.output);
    const int threads = threads_worth(threads_, 4.0 * kPoints * count * channels.count / kStep);
    const Tiling tiling =
        cell_tiling(problem_.output, most_tile_cells(channels.count), 1, threads, false);
    parallel_tasks(threads, tiling.tasks(), [&](Index task) {
      Scratch scratch;
      const Tile tile = tiling.tile_of(task);
      guard.check_cells(Patch<float>(scratch, cell_source(problem_), tile, channels), tile,
                        channels);
    });
    return true;
  }

  // Either guard may be null.
  void compute(Index task, const WinogradGuard* cell_guard, const WinogradGuard* weight_guard) {
    const Tile tile = tiling_.tile_of(task);
    const Range some_panels = tiling_.panels_of(task), channels = panels_.inputs_of(some_panels);
    Scratch scratch;
    Index unsafe = 0;
    const Points inputs =
        transform_inputs(scratch, problem_, tile, channels, [&](const Patch<float>& patch) {
          if (cell_guard) unsafe = cell_guard->check_cells(patch, tile, channels);
        });
    if (unsafe > kHopelessShare * tile.pixels()) return cell_guard->mark_unsafe(tile);
    if (!layer_.compute(problem_, inputs, tile, some_panels, weight_guard)) {
      __atomic_store_n(&is_finite_, false, __ATOMIC_RELAXED);
    }
  }

  const ConvProblem<float>& problem_;
  const Panels<float> panels_;
  const int threads_;
  const Tiling tiling_;
  const bool has_fresh_weights_;
  WinogradConv layer_;
  Scratch shared_;
  bool is_finite_ = true;
};

}  // namespace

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
