// The weight gradient by Winograd's method: at each point, the transformed inputs times the
// transformed gradients, summed over the cells.
#include "conv/cells.h"
#include "conv/partials.h"
#include "conv/winograd.h"
#include "threads.h"

namespace facedet::FACEDET_ISA {
namespace {

using namespace cells;

// Each thread holds 36 sums for each of its pairs of channels.
constexpr Index kMaxPairs = 256 * 256;

class WinogradGradient {
 public:
  explicit WinogradGradient(const ConvProblem<float>& problem)
      : problem_(problem),
        panels_(problem.weight.size),
        inputs_(problem.weight.size[kIn]),
        point_size_((inputs_ | 1) * panels_.max_pitch),
        panel_size_(kPoints * point_size_) {}

  bool compute() const {
    const Index cells = cell_count(problem_.output), sums_size = panels_.count * panel_size_;
    const int threads = threads_worth(problem_.threads, double(cells) * sums_size / kStep);
    const bool many_weights = problem_.weight.size[kOut] >= cells / 2;
    const Index channels = problem_.input.size[kChannel] + problem_.output.size[kChannel];
    const Tiling tiling = cell_tiling(problem_.output, most_tile_cells(channels), panels_.count,
                                      threads, many_weights);
    Scratch shared;
    const Partials<float> partials(shared, tiling, threads, sums_size);
    partials.add_tiles([&](const Tile& tile, Range some_panels, float* sums, bool accumulate) {
      add_tile(tile, some_panels, sums, accumulate);
    });
    bool finite = true;
    parallel_for(threads, panels_.count, [&](Index begin, Index end) {
      for (Index nth = begin; nth < end; ++nth) {
        if (!unpack(panels_[nth], partials.total(nth * panel_size_, panel_size_))) {
          __atomic_store_n(&finite, false, __ATOMIC_RELAXED);
        }
      }
    });
    return finite;
  }

 private:
  void add_tile(const Tile& tile, Range some_panels, float* sums, bool accumulate) const {
    Scratch scratch;
    const Index cells = tile.pixels();
    const Range read = panels_.inputs_of(some_panels);
    const Points inputs = transform_inputs(scratch, problem_, tile, read);
    PatchSource<float> gradients{};
    gradients.input = problem_.output;
    gradients.rows = gradients.columns = {kCell, 0, 1, nullptr};
    gradients.tap_rows = gradients.tap_columns = kCell;
    gradients.staged = !has_adjacent_channels(problem_.output);
    const Patch<float> patch(scratch, gradients, tile, {0, problem_.output.size[kChannel]});
    float** rows = scratch.take<float*>(inputs_);

    for (Index nth = some_panels.first; nth < some_panels.first + some_panels.count; ++nth) {
      const Panel panel = panels_[nth];
      Scratch for_panel;
      const Points gradient(for_panel, cells, panel.pitch);
      for_each_cell<kCell>(patch, tile, [&](Index cell, Position, const float* const* pixels) {
        transform_cell<Evaluation<kCell>>(pixels, panel.outputs, gradient.rows[cell],
                                          gradient.pitch);
      });
      for (Index i = 0; i < inputs_; ++i)
        rows[i] = sums + nth * panel_size_ + i * panels_.max_pitch;
      GemmParams<float> params;
      params.operand = Operand::kAdjacent;
      params.rows = inputs_;
      params.segments = cells;
      params.width = panel.pitch;
      params.a = inputs.rows;
      params.a_pitch = 1;
      params.a_offset = panel.inputs.first - read.first;
      params.b = gradient.data;
      params.c = rows;
      params.accumulate = accumulate;
      for (int point = 0; point < kPoints; ++point) {
        gemm(params);
        params.a_offset += inputs.pitch;
        params.b += gradient.pitch;
        params.c_offset += point_size_;
      }
    }
  }

  // Returns whether every result is finite.
  bool unpack(const Panel& panel, const float* sums) const {
    Scratch scratch;
    const Index filter_size = 9 * inputs_, *stride = problem_.weight.stride;
    float* filters = scratch.take<float>(filter_size * panel.pitch);
    V poison{};
    for (Index input = 0; input < inputs_; ++input) {
      for (int c = 0; c < panel.pitch; c += kStep) {
        const float* points = sums + input * panels_.max_pitch + c;
        transform<Interpolation<3>>(
            [&](int y, int x) { return load(points + (kSpan * y + x) * point_size_); },
            [&](int y, int x, V value) {
              poison += value * 0.0f;
              const Index element =
                  input * stride[kIn] + y * stride[kTapRow] + x * stride[kTapColumn];
              store(filters + element * panel.pitch + c, value);
            });
      }
    }
    copy_run<float>({problem_.weight.data + panel.outputs.first * filter_size, 1, filter_size},
                    {filters, panel.pitch, 1}, filter_size, panel.outputs.count);
    return is_clean(poison);
  }

  const ConvProblem<float>& problem_;
  const Panels<float> panels_;
  const Index inputs_, point_size_, panel_size_;
};

}  // namespace

bool winograd_weight_grad_pays(const ConvProblem<float>& problem) {
  const Index* size = problem.weight.size;
  if (problem.algorithm != Algorithm::kWinograd || !suits(problem)) return false;
  if (size[kGroup] * size[kOut] * size[kIn] > kMaxPairs) return false;
  constexpr double kUnpackingCost = 600;
  const double cost =
      kPoints * cell_count(problem.output) + kUnpackingCost + transform_cost(problem);
  return cost < 0.8 * direct_cost(problem);
}

bool winograd_weight_grad(const ConvProblem<float>& problem) {
  return WinogradGradient(problem).compute();
}

}  // namespace facedet::FACEDET_ISA
