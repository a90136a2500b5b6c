#include "conv/conv2d_bfloat16.h"

#include "conv/activation.h"
#include "conv/dense_image.h"
#include "conv/exponents.h"
#include "conv/gemm_bfloat16.h"
#include "conv/packing.h"
#include "conv/patch.h"
#include "conv/target.h"
#include "conv/weights.h"

namespace facedet::FACEDET_ISA {
namespace {

constexpr int kStep = kLanes<float>;
// With a tile of the input, this fits the L2 cache.
constexpr Index kWeightBlockBytes = 160 << 10;
// Where the weights outweigh the input, a tile this large reads them fewer times.
constexpr Index kTilePixelsForManyWeights = 1024;
// Weights are widened before they are paired, so many inputs at a time, in the L1 cache.
constexpr Index kWidenedInputs = 16;

PatchSource<Bfloat16> paired_source(const ConvProblem<Bfloat16>& problem) {
  PatchSource<Bfloat16> source = patch_source(problem);
  source.staged |= problem.weight.size[kIn] % 2 == 1;  // the last pair would leave the array
  return source;
}

class PairedConv {
 public:
  PairedConv(const ConvProblem<Bfloat16>& problem, const Exponents& input_exponents,
             const float* bias)
      : input_exponents_(input_exponents),
        problem_(problem),
        bias_(bias),
        panels_(problem.weight.size),
        source_(paired_source(problem)),
        patch_per_panel_(problem.weight.size[kGroup] > 1 && source_.staged),
        blocks_(panels_, segment_pairs(), pairs_per_block(), source_.segments()) {}

  bool run() {
    const Index* size = problem_.output.size;
    const Index pixels = pixel_count(problem_.output);
    // Packing costs as much as this many more pixels, and rounding this many more steps.
    constexpr Index kPackingPixels = 32, kRoundingSteps = 4, kProductsPerCycle = 2;
    const double steps = source_.segments() * segment_pairs() + kRoundingSteps;
    const double products = steps * (pixels + kPackingPixels) * panels_.count * panels_.max_pitch;
    const int threads = threads_worth(problem_.threads, products / (kProductsPerCycle * kStep));
    // Threads share whichever is smaller, the input or the weights, and split the other.
    const bool many_weights = problem_.weight.size[kOut] * panels_.taps >= pixels;
    const Index channels =
        patch_per_panel_ ? problem_.weight.size[kIn] : problem_.input.size[kChannel];
    const Index max_pixels = many_weights
                                 ? min(kTilePixelsForManyWeights, source_.pixel_limit(channels))
                                 : source_.cached_tile_pixels(channels, 2 * panels_.max_pitch);
    const Tiling tiling(size[kBatch], size[kRow], size[kColumn], max_pixels, panels_.count, threads,
                        many_weights || patch_per_panel_);
    Scratch shared;
    if (tiling.tasks() > threads) blocks_.pack_all(shared, threads, Packer{this});
    parallel_tasks(threads, tiling.tasks(), [&](Index task) {
      const Range panels = tiling.panels_of(task);
      const Index together = patch_per_panel_ ? 1 : panels.count;
      for (Index i = 0; i < panels.count && is_exact(); i += together) {
        compute(tiling.tile_of(task), {panels.first + i, together});
      }
    });
    return is_exact();
  }

 private:
  struct Packer {
    PairedConv* conv;
    void operator()(Index nth, Range pairs, Bfloat16Pair* to) const { conv->pack(nth, pairs, to); }
  };

  Index taps_per_segment() const { return panels_.taps / source_.segments(); }
  Index segment_pairs() const {
    return ceil_div(problem_.weight.size[kIn] * taps_per_segment(), 2);
  }

  Index pairs_per_block() const {
    if (source_.merged) return segment_pairs();
    const Index fitting =
        kWeightBlockBytes / (panels_.taps * panels_.max_pitch * sizeof(Bfloat16Pair));
    return ceil_div(segment_pairs(), ceil_div(segment_pairs(), max<Index>(fitting, 1)));
  }

  bool is_exact() const { return __atomic_load_n(&is_exact_, __ATOMIC_RELAXED); }

  // Writes to[segment][pair][lane]. A merged segment has fewer inputs than kWidenedInputs.
  void pack(Index nth, Range pairs, Bfloat16Pair* to) {
    const Panel panel = panels_[nth];
    const Index pitch = panel.pitch, segments = source_.segments();
    const Index end = min(2 * pairs.end(), problem_.weight.size[kIn]);
    Scratch scratch;
    float* widened = scratch.take<float>(panels_.taps * min(kWidenedInputs, end) * pitch);
    Exponents exponents;
    for (Index first = 2 * pairs.first; first < end; first += kWidenedInputs) {
      const Range inputs{first, min(kWidenedInputs, end - first)};
      pack_panel(problem_.weight, panel, inputs, widened);
      const Index rows = inputs.count * taps_per_segment();
      for (Index segment = 0; segment < segments; ++segment) {
        const float* from = widened + segment * rows * pitch;
        Bfloat16Pair* paired = to + (segment * pairs.count + first / 2 - pairs.first) * pitch;
        for (Index row = 0; row < rows; row += 2, from += 2 * pitch, paired += pitch) {
          for (Index lane = 0; lane < pitch; lane += kStep) {
            const Vec<float> second = row + 1 < rows ? load(from + pitch + lane) : Vec<float>{};
            const Vec<float> both = pair_up(load(from + lane), second);
            exponents.add_pairs(both);
            store_exact(paired + lane, both);
          }
        }
      }
    }
    if (!exponents.multiply_exactly(input_exponents_)) {
      __atomic_store_n(&is_exact_, false, __ATOMIC_RELAXED);
    }
  }

  void compute(const Tile& tile, Range some_panels) {
    Scratch scratch;
    const Range channels = panels_.inputs_of(some_panels);
    const Patch<Bfloat16> patch(scratch, source_, tile, channels);
    const Target<Bfloat16> target(scratch, problem_.output, tile, panels_.max_pitch);
    Bfloat16Pair* buffer = blocks_.take_buffer(scratch);
    const Activation activation = problem_.activation;
    const bool rounds_at_once = activation.kind <= Activation::kRelu6;
    Bfloat16GemmParams<Bfloat16> params;
    params.rows = tile.pixels();
    params.segments = source_.segments();
    params.a = patch.indirection;
    params.a_pitch = patch.pitch;
    params.padding = patch.padding;
    if (blocks_.count > 1 || !rounds_at_once) {
      const Index pitch = panels_.max_pitch;
      float* sums = scratch.take<float>(params.rows * pitch);
      params.c = pixel_pointers(scratch, interleaved(sums, 1, pitch, 1, params.rows, pitch));
    }
    for (Index nth = some_panels.first; nth < some_panels.end() && is_exact(); ++nth) {
      const Panel panel = panels_[nth];
      params.width = panel.outputs.count;
      params.rounded_offset = target.offset_of(panel);
      for (Index block = 0; block < blocks_.count; ++block) {
        const Range pairs = blocks_.inputs_of(block);
        const bool is_last = block == blocks_.count - 1;
        params.depth = pairs.count;
        params.a_offset = panel.inputs.first - channels.first + 2 * pairs.first;
        params.b = blocks_.fetch(nth, block, buffer, Packer{this});
        params.accumulate = block > 0;
        params.bias = block == 0 && bias_ ? bias_ + panel.outputs.first : nullptr;
        params.activation = is_last ? activation : Activation{};
        params.rounded = is_last && rounds_at_once ? target.pixels : nullptr;
        gemm(params);
      }
      if (!rounds_at_once) activate_and_round(params, target.pixels);
      target.deliver(panel);
    }
  }

  static void activate_and_round(const Bfloat16GemmParams<Bfloat16>& params, Bfloat16* const* to) {
    finish_activation(params.activation, params.c, params.rows, 0, params.width);
    for (Index row = 0; row < params.rows; ++row) {
      for (int i = 0; i < params.width; i += kStep) {
        store_rounded(to[row] + params.rounded_offset + i, load(params.c[row] + i),
                      lanes_before<float>(params.width, i));
      }
    }
  }

  const Exponents input_exponents_;
  const ConvProblem<Bfloat16>& problem_;
  const float* const bias_;
  const Panels<Bfloat16Pair> panels_;
  const PatchSource<Bfloat16> source_;
  const bool patch_per_panel_;  // as in DirectConv
  WeightBlocks<Bfloat16Pair> blocks_;
  bool is_exact_ = true;
};

}  // namespace

bool suits_pair_products(const ConvProblem<Bfloat16>& problem) {
  return has_fast_bfloat16_products() && problem.weight.size[kIn] > 1 && !problem.rows.table &&
         !Panels<float>(problem.weight.size).lanewise();
}

bool convolve_by_pairs(const ConvProblem<Bfloat16>& given) {
  if (!has_fast_bfloat16_products()) return false;
  Scratch scratch;
  float* bias = nullptr;
  if (given.bias) {
    const Index channels = given.output.size[kChannel];
    Exponents exponents;
    exponents.add(given.bias, channels);
    if (!exponents.add_exactly()) return false;
    bias = scratch.take_zeroed<float>(channels + 2 * kStep);
    for (Index i = 0; i < channels; i += kStep) {
      store(bias + i, load_wide(given.bias + i, lanes_before<float>(channels, i)));
    }
  }
  ConvProblem<Bfloat16> problem = given;
  problem.input = made_dense(scratch, given.input);
  const Exponents inputs =
      measure_in_parallel(problem.threads, element_count(problem.input), [&](Range share) {
        Exponents exponents;
        exponents.add(problem.input.data + share.first, share.count);
        return exponents;
      });
  return PairedConv(problem, inputs, bias).run();
}

}  // namespace facedet::FACEDET_ISA
