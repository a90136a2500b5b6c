// Runs a plan's layers over an image pyramid, on the convolution kernels.
#include <time.h>

#include <new>

#include "conv/copy.h"
#include "conv/panels.h"
#include "detector/bands.h"
#include "detector/pixels.h"
#include "kernel_table.h"
#include "threads.h"

namespace facedet::FACEDET_ISA {
namespace {

// The first layer converts this much of the image at a time, so that it stays in the cache.
constexpr Index kInputChunkBytes = 96 << 10;

Image<float> image_of(const Rows& rows, Index begin, Index end, Index channels) {
  return interleaved(rows.row(begin), 1, channels, end - begin, rows.width, rows.pixel_pitch);
}

// The GEMM reads four weights, or two factors, as one element.
View<float, 5> as_words(const View<const int8_t, 4>& weight) {
  const auto& [data, size, stride] = weight;
  return {reinterpret_cast<float*>(const_cast<int8_t*>(data)),
          {1, size[0], size[3] / 4, size[1], size[2]},
          {0, stride[0] / 4, 1, stride[1] / 4, stride[2] / 4}};
}

View<const float, 2> as_words(const View<const int16_t, 3>& factors) {
  const auto& [data, size, stride] = factors;
  return {reinterpret_cast<const float*>(data), {size[0], size[1]}, {size[1], 1}};
}

// `first_row` is that of the input under the first tap of the output's first row.
void max_pool(const Layer& layer, const Image<float>& output, const Image<float>& input,
              Index first_row) {
  Scratch scratch;
  const auto table = [&](Index outputs, Index origin) {
    int32_t* sources = scratch.take<int32_t>(layer.kernel * outputs);
    for (Index i = 0; i < layer.kernel * outputs; ++i) {
      sources[i] = origin + i % outputs * layer.stride + i / outputs;
    }
    return View<const int32_t, 2>{sources, {layer.kernel, outputs}, {outputs, 1}};
  };
  pool2d<float>({output, input, table(output.size[kRow], first_row),
                 table(output.size[kColumn], -layer.padding), true, 1});
}

void add_shortcut(const Layer& layer, const Rows& output, const Rows& shortcut, Range range) {
  const Index channels = layer.channels;
  const float floor = layer.activation == Activation::kRelu ? 0 : -kInfinity<float>;
  for (Index y = range.first; y < range.first + range.count; ++y) {
    for (Index x = 0; x < output.width; ++x) {
      float* __restrict to = output.row(y) + x * channels;
      const float* from =
          shortcut.row(y >> layer.residual_shift) + (x >> layer.residual_shift) * channels;
      for (Index c = 0; c < channels; ++c) to[c] = max(to[c] + from[c], floor);
    }
  }
}

void run_rows(const NetworkProblem& network, const Bands& bands, int nth, const Rows& source,
              Range range) {
  const Layer& layer = network.layers[nth];
  const Index first_row = range.first * layer.stride - layer.padding - source.top;
  ConvProblem<float> conv{};
  conv.output = image_of(bands[nth], range.first, range.first + range.count, layer.channels);
  conv.input = image_of(source, source.top, source.end, source.pixel_pitch);
  if (layer.kind == LayerKind::kMaxPool) return max_pool(layer, conv.output, conv.input, first_row);
  conv.weight = network.sum_bits ? as_words(layer.int8.weight) : layer.weight;
  conv.kept_weights = layer.kept_weights;
  conv.bias = layer.bias;
  conv.rows = {layer.stride, first_row, 1, nullptr};
  conv.columns = {layer.stride, -layer.padding, 1, nullptr};
  conv.threads = 1;
  const Rows* shortcut = layer.residual >= 0 ? &bands[layer.residual] : nullptr;
  if (network.sum_bits) {
    Quantization quantization{};
    quantization.sum_bits = network.sum_bits;
    quantization.factors = as_words(layer.int8.factors);
    quantization.scale = layer.int8.scale;
    quantization.to_floats = layer.is_output;
    if (shortcut) {
      quantization.shortcut = image_of(*shortcut, shortcut->top, shortcut->end, layer.channels);
      quantization.shortcut_scale = layer.int8.residual_scale;
      quantization.shortcut_row = range.first - (shortcut->top << layer.residual_shift);
      quantization.shortcut_shift = layer.residual_shift;
    }
    conv.quantization = &quantization;
    return conv2d(conv);
  }
  conv.allow_winograd = true;
  if (layer.activation == Activation::kRelu && !shortcut) conv.activation = Activation::kRelu;
  conv2d(conv);
  if (shortcut) add_shortcut(layer, bands[nth], *shortcut, range);
}

void run_first_layer(const NetworkProblem& network, const Bands& bands, Range range) {
  const Layer& layer = network.layers[0];
  Rows source = bands[-1];
  source.pixel_pitch = network.sum_bits ? 1 : 4;
  const Index row_floats = source.width * source.pixel_pitch, end = range.first + range.count;
  const Index chunk = max<Index>(kInputChunkBytes / (4 * row_floats * layer.stride), 1);
  Scratch scratch;
  source.data = scratch.take<float>((chunk * layer.stride + layer.kernel) * row_floats);
  uint32_t* words = scratch.take<uint32_t>(source.width);
  for (Index y = range.first; y < end; y += chunk) {
    const Index count = min(chunk, end - y), top = y * layer.stride - layer.padding;
    source.top = max<Index>(top, 0);
    source.end = min(top + (count - 1) * layer.stride + layer.kernel, source.height);
    for (Index row = source.top; row < source.end; ++row) {
      float* __restrict to = source.row(row);
      read_row(bands.image, row, network.sum_bits ? reinterpret_cast<uint32_t*>(to) : words);
      if (network.sum_bits) continue;
      const uint8_t* bytes = reinterpret_cast<uint8_t*>(words);
      const float scale = network.input_scale, offset = network.input_offset;
      for (Index i = 0; i < row_floats; ++i) to[i] = bytes[i] * scale + offset;
    }
    run_rows(network, bands, 0, source, {y, count});
  }
}

// Threads divide the rows of all the levels together: a small level alone is not worth sharing.
void run_layer(const NetworkProblem& network, const Bands* levels, int nth) {
  const Layer& layer = network.layers[nth];
  Index pixels = 0;
  for (int i = 0; i < network.level_count; ++i) {
    pixels += (levels[i][nth].end - levels[i][nth].begin) * levels[i][nth].width;
  }
  const Index unit = network.sum_bits ? 1 : Bands::kAlignedRows;
  parallel_for(network.threads, pixels, [&](Index begin, Index end) {
    for (const Bands* bands = levels; bands < levels + network.level_count; ++bands) {
      const Rows& rows = (*bands)[nth];
      const Index count = rows.end - rows.begin, unit_pixels = unit * rows.width;
      const auto row_at = [&](Index pixel) {
        if (pixel >= count * rows.width) return count;
        return min((max<Index>(pixel, 0) + unit_pixels / 2) / unit_pixels * unit, count);
      };
      const Range mine{rows.begin + row_at(begin), row_at(end) - row_at(begin)};
      begin -= count * rows.width;
      end -= count * rows.width;
      if (mine.count == 0) continue;
      if (nth == 0) {
        run_first_layer(network, *bands, mine);
      } else {
        run_rows(network, *bands, nth, (*bands)[layer.input], mine);
      }
    }
  });
}

// Adds the time since the last lap to one of `totals`. Without them, it reads no clock.
class Stopwatch {
 public:
  explicit Stopwatch(double* totals) : totals_(totals), last_(totals ? now() : 0) {}

  void lap(int nth) {
    if (!totals_) return;
    const double start = last_;
    last_ = now();
    totals_[nth] += last_ - start;
  }

 private:
  static double now() {
    timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
  }

  double* totals_;
  double last_;
};

}  // namespace

void run_network(const NetworkProblem& network) {
  if (network.level_count == 0) return;
  const Resampling& first = network.levels[0].resampling;
  const Index bands = ceil_div(first.rows * first.columns, network.band_pixels);
  Stopwatch stopwatch(network.seconds);
  Scratch scratch;
  Bands* levels = scratch.take<Bands>(network.level_count);
  Pixels image = network.image;
  const View<float, 3>* outputs = network.outputs;
  for (int i = 0; i < network.level_count; ++i) {
    const auto [rows, columns, step] = network.levels[i].resampling;
    if (step != 1 || rows != image.size[0] || columns != image.size[1]) {
      uint32_t* words = scratch.take<uint32_t>(rows * columns);
      resample(image, network.levels[i].resampling, words, network.threads);
      image = {reinterpret_cast<uint8_t*>(words), {rows, columns, 3}, {4 * columns, 4, 1}};
    }
    new (levels + i) Bands(scratch, network, image, network.levels[i], outputs, bands);
  }
  for (Index band = 0; band < bands; ++band) {
    for (int i = 0; i < network.level_count; ++i) levels[i].advance_to(band);
    stopwatch.lap(network.layer_count);
    for (int nth = 0; nth < network.layer_count; ++nth) {
      run_layer(network, levels, nth);
      stopwatch.lap(nth);
    }
  }
}

}  // namespace facedet::FACEDET_ISA
