// A convolution's weight gradient: the transposed im2col matrix times the output's gradient.
// The result is dense within each filter, with the input channel first or last.
#include "conv/depthwise.h"
#include "conv/gemm_bfloat16.h"
#include "conv/partials.h"
#include "conv/patch.h"
#include "conv/pixel_pairs.h"
#include "conv/winograd.h"
#include "kernel_table.h"
#include "threads.h"

namespace facedet::FACEDET_ISA {
namespace {

// The images hold T, which may be Bfloat16Pair. `problem.weight` gives only the result's layout.
template <class T, class Result>
class WeightGradient {
  using Sum = Wide<T>;
  static constexpr bool kByPairs = std::is_same_v<T, Bfloat16Pair>;

 public:
  WeightGradient(const ConvProblem<T>& problem, Result* result)
      : problem_(problem),
        result_(result),
        panels_(problem.weight.size),
        source_(patch_source(problem)),
        inputs_(problem.weight.size[kIn]) {
    // The GEMM reads past a pixel's last channel, which only staged input allows.
    source_.staged |= !panels_.lanewise();
  }

  void compute() {
    const Index* size = problem_.output.size;
    const Index pixels = size[kBatch] * size[kRow] * size[kColumn];
    const Index packed_size = panels_.count * panels_.packed_size;
    const int threads =
        threads_worth(problem_.threads, double(pixels + 16) * packed_size / kLanes<T>);
    const bool many_weights = problem_.weight.size[kOut] * panels_.taps * 8 >= pixels;
    const Tiling tiling(size[kBatch], size[kRow], size[kColumn],
                        min<Index>(256, source_.pixel_limit(problem_.input.size[kChannel])),
                        panels_.count, threads, many_weights || problem_.weight.size[kGroup] > 1);
    const bool one_visit = tiling.tiles() == 1;
    Scratch shared;
    const Partials<Sum> partials(shared, tiling, threads, one_visit ? 0 : packed_size);
    partials.add_tiles([&](const Tile& tile, Range some_panels, Sum* sums, bool accumulate) {
      add_tile(tile, some_panels, sums, accumulate);
    });
    if (one_visit) return;
    parallel_for(threads_worth(threads, packed_size), panels_.count, [&](Index begin, Index end) {
      for (Index nth = begin; nth < end; ++nth) {
        unpack(panels_[nth], partials.total(nth * panels_.packed_size, panels_.packed_size));
      }
    });
  }

 private:
  // Without `partials` this is the only tile, and each panel is unpacked while it is in cache.
  void add_tile(const Tile& tile, Range some_panels, Sum* partials, bool accumulate) const {
    Scratch scratch;
    const Range channels = panels_.inputs_of(some_panels);
    const Patch<T> patch(scratch, source_, tile, channels);
    const Index pixels = tile.pixels(), taps = panels_.taps;
    T* gradient = scratch.take_zeroed<T>(pixels * panels_.max_pitch);
    Sum* own_sums = partials ? nullptr : scratch.take<Sum>(panels_.packed_size);
    Sum** rows = scratch.take<Sum*>(taps * inputs_);
    const T** by_pixel =
        panels_.lanewise() ? transposed_indirection(scratch, patch, pixels) : nullptr;

    for (Index nth = some_panels.first; nth < some_panels.first + some_panels.count; ++nth) {
      const Panel panel = panels_[nth];
      copy_image(interleaved(gradient, tile.images.count, panel.outputs.count, tile.rows.count,
                             tile.columns.count, panel.pitch),
                 slice(problem_.output, tile, panel.outputs));
      Sum* sums = partials ? partials + nth * panels_.packed_size : own_sums;
      locate_rows(sums, rows);
      std::conditional_t<kByPairs, Bfloat16GemmParams<T>, GemmParams<T>> params;
      params.rows = inputs_ * taps / source_.segments();
      params.segments = pixels;
      params.width = panel.outputs.count;
      params.a = patch.indirection;
      params.a_pitch = 1;
      params.a_offset = panel.inputs.first - channels.first;
      params.b = gradient;
      params.c = rows;
      params.accumulate = accumulate;
      if constexpr (kByPairs) {
        multiply_dense(params, patch);
      } else {
        params.operand = panels_.lanewise() ? panels_.operand : Operand::kAdjacent;
        panels_.lanewise() ? multiply_lanewise(params, by_pixel) : multiply_dense(params, patch);
      }
      if (!partials) unpack(panel, sums);
    }
  }

  template <class Params>
  void multiply_dense(Params params, const Patch<T>& patch) const {
    for (Index segment = 0; segment < source_.segments(); ++segment) {
      gemm(params);
      params.a += patch.pitch;
      params.c += params.rows;
    }
  }

  void multiply_lanewise(GemmParams<T> params, const T** by_pixel) const {
    params.rows = params.a_pitch = panels_.taps;
    params.a = by_pixel;
    params.group_size = inputs_;
    for (; params.first_member < inputs_; ++params.first_member, params.c += panels_.taps) {
      gemm(params);
    }
  }

  const T** transposed_indirection(Scratch& scratch, const Patch<T>& patch, Index pixels) const {
    const T** table = scratch.take<const T*>(pixels * panels_.taps + kSpareRows);
    const T** to = table;
    for (Index pixel = 0; pixel < pixels; ++pixel) {
      for (Index tap = 0; tap < panels_.taps; ++tap)
        *to++ = patch.indirection[tap * patch.pitch + pixel];
    }
    for (int i = 0; i < kSpareRows; ++i) to[i] = patch.padding;
    return table;
  }

  // Sums are held in the order of the result's memory. `rows` lists them in the GEMM's order.
  void locate_rows(Sum* sums, Sum** rows) const {
    const bool inputs_last = inputs_ > 1 && problem_.weight.stride[kIn] == 1;
    for (Index tap = 0; tap < panels_.taps; ++tap) {
      for (Index input = 0; input < inputs_; ++input) {
        const Index by_tap = tap * inputs_ + input, by_input = input * panels_.taps + tap;
        rows[panels_.lanewise() ? by_input : by_tap] =
            sums + (inputs_last ? by_tap : by_input) * panels_.max_pitch;
      }
    }
  }

  void unpack(const Panel& panel, Sum* sums) const {
    const Index filter_size = panels_.taps * inputs_;
    copy_run<Result, Sum>({result_ + panel.outputs.first * filter_size, 1, filter_size},
                          {sums, panels_.max_pitch, 1}, filter_size, panel.outputs.count);
  }

  const ConvProblem<T>& problem_;
  Result* const result_;
  const Panels<Sum> panels_;
  PatchSource<T> source_;
  const Index inputs_;
};

}  // namespace

template <class T>
void conv2d_weight_grad(const ConvProblem<T>& problem) {
  if constexpr (std::is_same_v<T, float>) {
    if (depthwise_weight_grad(problem)) return;
    if (winograd_weight_grad_pays(problem) && winograd_weight_grad(problem)) return;
  }
  WeightGradient<T, T>(problem, problem.weight.data).compute();
}

template void conv2d_weight_grad(const ConvProblem<float>&);
template void conv2d_weight_grad(const ConvProblem<double>&);

bool conv2d_weight_grad_bfloat16(const ConvProblem<Bfloat16>& problem) {
  if (depthwise_weight_grad(problem)) return true;
  if (!has_fast_bfloat16_products() || Panels<float>(problem.weight.size).lanewise()) return false;
  Scratch scratch;
  ConvProblem<Bfloat16Pair> paired;
  if (!pair_pixels(scratch, problem, paired)) return false;
  WeightGradient<Bfloat16Pair, Bfloat16>(paired, problem.weight.data).compute();
  return true;
}

}  // namespace facedet::FACEDET_ISA
