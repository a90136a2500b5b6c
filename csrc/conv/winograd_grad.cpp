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
        panels_(problem.weight),
        inputs_(problem.weight.size[kIn]),
        point_size_((inputs_ | 1) * panels_.max_pitch),
        panel_size_(kPoints * point_size_) {}

  bool compute() const {
    const Index cells = cell_count(problem_.output), sums_size = panels_.count * panel_size_;
    const int threads = threads_worth(problem_.threads, double(cells) * sums_size / kStep);
    const bool many_weights = problem_.weight.size[kOut] >= cells / 2;
    const Index channels = problem_.input.size[kChannel] + problem_.output.size[kChannel];
    const Index max_cells = clamp<Index>(kMaxTileChannels / channels, 1, 64);
    const Tiling tiling =
        cell_tiling(problem_.output, max_cells, panels_.count, threads, many_weights);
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
    const Points inputs(scratch, cells, round_up(read.count, kStep));
    {
      Scratch staging;
      const Patch<float> patch(staging, cell_source(problem_), tile, read);
      transform_patch<InputTransform>(patch, cells, {0, read.count}, inputs);
    }
    const Axis axis{kCell, 0, 1, nullptr};
    const PatchSource<float> gradients{problem_.output,
                                       axis,
                                       axis,
                                       kCell,
                                       kCell,
                                       0,
                                       0,
                                       !has_adjacent_channels(problem_.output),
                                       false};
    const Patch<float> patch(scratch, gradients, tile, {0, problem_.output.size[kChannel]});
    float** rows = scratch.take<float*>(inputs_);

    for (Index nth = some_panels.first; nth < some_panels.first + some_panels.count; ++nth) {
      const Panel panel = panels_[nth];
      Scratch for_panel;
      const Points gradient(for_panel, cells, panel.pitch);
      transform_patch<Evaluation<kCell>>(patch, cells, panel.outputs, gradient);
      for (Index i = 0; i < inputs_; ++i)
        rows[i] = sums + nth * panel_size_ + i * panels_.max_pitch;
      Product<float> product{
          Operand::kAdjacent, inputs_,     cells, 1,
          panel.pitch,        inputs.rows, 1,     panel.inputs.first - read.first,
          gradient.data,      rows,        0};
      product.accumulate = accumulate;
      for (int point = 0; point < kPoints; ++point) {
        multiply(product);
        product.a_offset += inputs.pitch;
        product.b += gradient.pitch;
        product.c_offset += point_size_;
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
  const Index *size = problem.weight.size, *output = problem.output.size;
  if (!suits(problem) || size[kGroup] * size[kOut] * size[kIn] > kMaxPairs) return false;
  // In vector multiply-adds for each pair of channels.
  const double cells = cell_count(problem.output), inputs = size[kIn], outputs = size[kOut];
  const double direct = 9.0 * output[kBatch] * output[kRow] * output[kColumn];
  const double transforms = 600 + cells * (260 / max<double>(outputs, kStep) + 260 / inputs);
  return kPoints * cells + transforms < 0.8 * direct;
}

bool winograd_weight_grad(const ConvProblem<float>& problem) {
  return WinogradGradient(problem).compute();
}

}  // namespace facedet::FACEDET_ISA
