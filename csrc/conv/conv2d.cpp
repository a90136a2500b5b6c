// Convolution as tiled im2col in front of the GEMM.
#include "conv/patch.h"
#include "conv/target.h"
#include "conv/weights.h"
#include "conv/winograd.h"
#include "kernel_table.h"

namespace facedet::FACEDET_ISA {
namespace {

constexpr Index kTileBytes = 320 << 10, kWeightBlockBytes = 144 << 10;  // together, within L2

// Reads the taps in the opposite order, if that makes the dilation positive.
template <class T>
void face_forward(Axis& axis, View<T, 5>& weight, WeightDim dim) {
  if (axis.dilation >= 0) return;
  const Index last = weight.size[dim] - 1;
  axis.origin += last * axis.dilation;
  axis.dilation = -axis.dilation;
  weight.data += last * weight.stride[dim];
  weight.stride[dim] = -weight.stride[dim];
}

// Whether each row of taps is already one run of the input.
template <class T>
bool has_whole_rows_of_taps(const ConvProblem<T>& problem) {
  const Image<T>& input = problem.input;
  const Index end =
      source_of(problem.columns, problem.output.size[kColumn] - 1, problem.weight.size[kTapColumn]);
  return has_adjacent_channels(input) && input.stride[kColumn] == input.size[kChannel] &&
         problem.columns.origin >= 0 && end <= input.size[kColumn];
}

// The shortcut's pixel for each of the tile's, or null.
template <class T>
const T* const* shortcut_table(Scratch& scratch, const Quantization* quantization,
                               const Tile& tile) {
  if (!quantization || !quantization->shortcut.data) return nullptr;
  const Image<float>& image = quantization->shortcut;
  const int shift = quantization->shortcut_shift;
  const T** table = scratch.take<const T*>(tile.pixels());
  for (Index y = 0, width = tile.columns.count; y < tile.rows.count; ++y) {
    const Index row = (tile.rows.first + y + quantization->shortcut_row) >> shift;
    for (Index x = 0; x < width; ++x) {
      const Index column = (tile.columns.first + x) >> shift;
      table[y * width + x] = reinterpret_cast<const T*>(image.data + row * image.stride[kRow] +
                                                        column * image.stride[kColumn]);
    }
  }
  return table;
}

template <class T>
void im2col_gemm(const ConvProblem<T>& problem) {
  const Index* size = problem.output.size;
  const Index pixels = size[kBatch] * size[kRow] * size[kColumn], inputs = problem.weight.size[kIn];
  const Panels<T> panels(problem.weight);
  PatchSource<T> source = patch_source(problem);
  if (source.merged && has_whole_rows_of_taps(problem)) source.staged = false;
  const Quantization* quantization = problem.quantization;
  Operand operand = panels.operand;
  if (quantization) operand = quantization->sum_bits == 16 ? Operand::kShortSums : Operand::kBytes;
  const double steps =
      double(pixels + 16) * panels.count * (panels.packed_size + 8 * panels.max_pitch);
  const int threads = threads_worth(problem.threads, steps / (2 * kLanes<T>));

  // Threads share whichever is smaller, the input or the weights, and split the other.
  const bool grouped = problem.weight.size[kGroup] > 1;
  const bool many_weights = problem.weight.size[kOut] * panels.taps >= pixels;
  // Planar groups are staged a panel at a time, which reads longer runs of fewer planes.
  const bool patch_per_panel = grouped && source.staged;
  const Index channels = patch_per_panel ? panels[0].inputs.count : problem.input.size[kChannel];
  const Index pixel_bytes = (channels * source.pixels_per_output() + panels.max_pitch) * sizeof(T) +
                            source.segments() * sizeof(T*);
  // Staging copies the rows that a tile shares with its neighbours, so it wants several.
  const Index fewest_pixels = source.staged && source.tap_rows > 1 ? 4 * size[kColumn] : 0;
  const Index max_pixels =
      many_weights ? 1024 : max(kTileBytes / pixel_bytes, clamp<Index>(fewest_pixels, 120, 4096));
  const Tiling tiling(size[kBatch], size[kRow], size[kColumn],
                      min(max_pixels, source.pixel_limit(channels)), panels.count, threads,
                      many_weights || patch_per_panel);

  Scratch shared;
  const Index fitting = kWeightBlockBytes / (panels.taps * panels.max_pitch * sizeof(T));
  const Index block_inputs =
      source.merged || panels.lanewise() || quantization
          ? inputs
          : round_up(ceil_div(inputs, ceil_div(inputs, max<Index>(fitting, 1))), 4);
  const auto pack = [&](const Panel& panel, Range block, T* to) { panels.pack(panel, block, to); };
  const WeightBlocks blocks(shared, panels, tiling, threads, inputs, block_inputs, panels.taps,
                            pack, problem.kept_weights);

  const auto compute = [&](const Tile& tile, Range some_panels) {
    Scratch scratch;
    const Range patch_channels = panels.inputs_of(some_panels);
    const Patch<T> patch(scratch, source, tile, patch_channels);
    const Target<T> target(scratch, problem.output, tile, panels.max_pitch);
    const T* const* shortcut = shortcut_table<T>(scratch, quantization, tile);
    T* buffer = blocks.take_buffer(scratch);
    for (Index nth = some_panels.first; nth < some_panels.first + some_panels.count; ++nth) {
      const Panel panel = panels[nth];
      for (Index block = 0; block < blocks.count; ++block) {
        const Range block_channels = blocks.inputs_of(block);
        Product<T> product{operand,
                           tile.pixels(),
                           source.segments(),
                           block_channels.count * panels.taps / source.segments(),
                           int(panel.outputs.count),
                           patch.table,
                           patch.pitch,
                           panel.inputs.first - patch_channels.first + block_channels.first,
                           blocks.fetch(nth, block, buffer),
                           target.pixels,
                           target.offset_of(panel),
                           patch.padding};
        product.group_size = inputs;
        product.quantization = quantization;
        product.shortcut = shortcut;
        product.accumulate = block > 0;
        if (block == 0 && problem.bias) product.bias = problem.bias + panel.outputs.first;
        if (block == blocks.count - 1) product.activation = problem.activation;
        multiply(product);
      }
      target.deliver(panel);
    }
  };
  parallel_for(threads, tiling.tasks(), [&](Index begin, Index end) {
    for (Index task = begin; task < end; ++task) {
      const Range mine = tiling.panels_of(task);
      const Index step = patch_per_panel ? 1 : mine.count;
      for (Index i = 0; i < mine.count; i += step)
        compute(tiling.tile_of(task), {mine.first + i, step});
    }
  });
}

// A depthwise layer with several filters a channel is that many plain ones, which fill whole
// vectors.
template <class T>
void convolve_by_filter(const ConvProblem<T>& problem) {
  const Index groups = problem.weight.size[kGroup], filters = problem.weight.size[kOut];
  Scratch scratch;
  T* bias = problem.bias ? scratch.take<T>(groups) : nullptr;
  for (Index nth = 0; nth < filters; ++nth) {
    ConvProblem<T> plain = problem;
    plain.output = slice(problem.output, kChannel, nth, groups, filters);
    plain.weight.data += nth * problem.weight.stride[kOut];
    plain.weight.size[kOut] = 1;
    for (Index group = 0; bias && group < groups; ++group)
      bias[group] = problem.bias[group * filters + nth];
    plain.bias = bias;
    im2col_gemm(plain);
  }
}

}  // namespace

template <class T>
void conv2d(const ConvProblem<T>& given) {
  ConvProblem<T> problem = given;
  face_forward(problem.rows, problem.weight, kTapRow);
  face_forward(problem.columns, problem.weight, kTapColumn);
  if constexpr (std::is_same_v<T, float>) {
    if (winograd_pays(problem)) {
      if (winograd(problem)) return;
      problem.kept_weights = nullptr;  // they are in Winograd's form
    }
  }
  const Index* size = problem.weight.size;
  if (size[kIn] == 1 && size[kOut] > 1 && size[kOut] <= kLanes<T> / 2 &&
      size[kGroup] >= kLanes<T>) {
    return convolve_by_filter(problem);
  }
  im2col_gemm(problem);
}

template void conv2d(const ConvProblem<float>&);
template void conv2d(const ConvProblem<double>&);

}  // namespace facedet::FACEDET_ISA
