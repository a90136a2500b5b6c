#include "conv/direct.h"

#include "conv/activation.h"
#include "conv/target.h"

namespace facedet::FACEDET_ISA {
namespace {

// With a tile of the input, this fits the L2 cache.
constexpr Index kWeightBlockBytes = 144 << 10;
// Where the weights outweigh the input, a tile this large reads them fewer times.
constexpr Index kTilePixelsForManyWeights = 1024;

// Whether each row of taps is already one run of the input.
template <class T>
bool has_whole_rows_of_taps(const ConvProblem<T>& problem) {
  const Image<T>& input = problem.input;
  const Index end =
      source_of(problem.columns, problem.output.size[kColumn] - 1, problem.weight.size[kTapColumn]);
  return has_adjacent_channels(input) && input.stride[kColumn] == input.size[kChannel] &&
         problem.columns.origin >= 0 && end <= input.size[kColumn];
}

template <class T>
PatchSource<T> direct_source(const ConvProblem<T>& problem) {
  PatchSource<T> source = patch_source(problem);
  if (source.merged && has_whole_rows_of_taps(problem)) source.staged = false;
  return source;
}

template <class T>
Index inputs_per_block(const ConvProblem<T>& problem, const Panels<T>& panels) {
  const Index inputs = problem.weight.size[kIn];
  if (patch_source(problem).merged || panels.lanewise()) return inputs;
  const Index fitting = kWeightBlockBytes / (panels.taps * panels.max_pitch * sizeof(T));
  const Index blocks = ceil_div(inputs, max<Index>(fitting, 1));
  return round_up(ceil_div(inputs, blocks), 4);
}

}  // namespace

template <class T>
DirectConv<T>::DirectConv(const ConvProblem<T>& problem)
    : weight_(problem.weight),
      panels_(weight_.size),
      blocks_(panels_, weight_.size[kIn], inputs_per_block(problem, panels_), panels_.taps) {
  const PatchSource<T> source = direct_source(problem);
  patch_per_panel_ = weight_.size[kGroup] > 1 && source.staged;
  max_tile_pixels_ = source.cached_tile_pixels(patch_channels(source), panels_.max_pitch);
}

template <class T>
DirectConv<T>::DirectConv(const ConvProblem<T>& problem, Storage& storage) : DirectConv(problem) {
  blocks_.pack_all(storage, 1, packer());
}

template <class T>
void DirectConv<T>::run(const ConvProblem<T>& problem) {
  const Index* size = problem.output.size;
  const Index pixels = pixel_count(problem.output);
  const int threads = threads_for(problem, pixels);
  // Threads share whichever is smaller, the input or the weights, and split the other.
  const bool many_weights = weight_.size[kOut] * panels_.taps >= pixels;
  Index max_pixels = max_tile_pixels_;
  if (many_weights) {
    const PatchSource<T> source = direct_source(problem);
    max_pixels = min(kTilePixelsForManyWeights, source.pixel_limit(patch_channels(source)));
  }
  const Tiling tiling(size[kBatch], size[kRow], size[kColumn], max_pixels, panels_.count, threads,
                      many_weights || patch_per_panel_);
  Scratch shared;
  if (tiling.tasks() > threads) blocks_.pack_all(shared, threads, packer());
  parallel_tasks(threads, tiling.tasks(), [&](Index task) {
    compute(problem, tiling.tile_of(task), tiling.panels_of(task));
  });
}

template <class T>
void DirectConv<T>::run(const ConvProblem<T>& problem, const Tile* tiles, Index count,
                        Range some_panels) {
  Index pixels = 0;
  for (Index i = 0; i < count; ++i) pixels += tiles[i].pixels();
  const int threads = threads_for(problem, pixels);
  const Index panel_parts = min(ceil_div(threads, count), some_panels.count);
  Scratch shared;
  if (count > 1) blocks_.pack_all(shared, threads, packer());
  parallel_tasks(threads, count * panel_parts, [&](Index task) {
    const Range part = part_of(some_panels.count, panel_parts, task / count);
    compute(problem, tiles[task % count], {some_panels.first + part.first, part.count});
  });
}

template <class T>
void DirectConv<T>::run_alone(const ConvProblem<T>& problem, Range some_panels) const {
  for_each_tile(problem.output, max_tile_pixels_,
                [&](const Tile& tile) { compute(problem, tile, some_panels); });
}

template <class T>
Index DirectConv<T>::patch_channels(const PatchSource<T>& source) const {
  return patch_per_panel_ ? panels_[0].inputs.count : source.input.size[kChannel];
}

template <class T>
int DirectConv<T>::threads_for(const ConvProblem<T>& problem, Index pixels) const {
  // Packing costs as much as this many more pixels, and the epilogue this many more steps.
  constexpr Index kPackingPixels = 16, kEpilogueSteps = 8, kFmasPerCycle = 2;
  const double multiply_adds = double(pixels + kPackingPixels) * panels_.count *
                               (panels_.packed_size + kEpilogueSteps * panels_.max_pitch);
  return threads_worth(problem.threads, multiply_adds / (kFmasPerCycle * kLanes<T>));
}

template <class T>
void DirectConv<T>::compute(const ConvProblem<T>& problem, const Tile& tile,
                            Range some_panels) const {
  const PatchSource<T> source = direct_source(problem);
  const Index together = patch_per_panel_ ? 1 : some_panels.count;
  for (Index i = 0; i < some_panels.count; i += together) {
    compute_on_one_patch(problem, source, tile, {some_panels.first + i, together});
  }
}

template <class T>
void DirectConv<T>::compute_on_one_patch(const ConvProblem<T>& problem,
                                         const PatchSource<T>& source, const Tile& tile,
                                         Range some_panels) const {
  Scratch scratch;
  const Range channels = panels_.inputs_of(some_panels);
  const Patch<T> patch(scratch, source, tile, channels);
  const Target<T> target(scratch, problem.output, tile, panels_.max_pitch);
  T* buffer = blocks_.take_buffer(scratch);
  GemmParams<T> params;
  params.operand = panels_.operand;
  params.group_size = weight_.size[kIn];
  params.rows = tile.pixels();
  params.segments = source.segments();
  params.a = patch.indirection;
  params.a_pitch = patch.pitch;
  params.padding = patch.padding;
  params.c = target.pixels;
  for (Index nth = some_panels.first; nth < some_panels.end(); ++nth) {
    const Panel panel = panels_[nth];
    params.width = panel.outputs.count;
    params.c_offset = target.offset_of(panel);
    for (Index block = 0; block < blocks_.count; ++block) {
      const Range inputs = blocks_.inputs_of(block);
      params.depth = inputs.count * panels_.taps / params.segments;
      params.a_offset = panel.inputs.first - channels.first + inputs.first;
      params.b = blocks_.fetch(nth, block, buffer, packer());
      params.next_b = blocks_.after(nth, block);
      params.accumulate = block > 0 || problem.residual;
      params.addend_offset = block == 0 && problem.residual ? residual_offset(problem) : 0;
      params.bias = block == 0 && problem.bias ? problem.bias + panel.outputs.first : nullptr;
      params.activation = block == blocks_.count - 1 ? problem.activation : Activation{};
      gemm(params);
    }
    target.deliver(panel);
  }
}

template class DirectConv<float>;
template class DirectConv<double>;

}  // namespace facedet::FACEDET_ISA
