// Runs a network's layers over an image pyramid.
#include <time.h>

#include "graph/layers.h"
#include "graph/pixels.h"
#include "kernel_table.h"
#include "threads.h"

namespace facedet::FACEDET_ISA {
namespace {

// The first layer converts this much of the image at a time, so that it stays in the cache.
constexpr Index kInputChunkBytes = 96 << 10;

struct Network : PreparedNetwork {
  const PreparedLayer** prepared;
};

void read_as_floats(const Network& network, const Pixels& image, Index row, uint32_t* words,
                    float* __restrict to) {
  read_row(image, row, words);
  const uint8_t* bytes = reinterpret_cast<uint8_t*>(words);
  const float scale = network.input_scale, offset = network.input_offset;
  for (Index i = 0, count = image.size[1] * kImageChannels; i < count; ++i) {
    to[i] = bytes[i] * scale + offset;
  }
}

void run_first_layer(const Network& network, const Bands& bands, Range range) {
  const Layer& layer = network.layers[0];
  Rows input = bands[kNoLayer];
  const Index chunk =
      clamp<Index>(kInputChunkBytes / (input.row_bytes() * layer.stride), 1, range.count);
  Scratch scratch;
  const Index most_rows = min((chunk - 1) * layer.stride + layer.kernel, input.height);
  input.data = scratch.take<char>(most_rows * input.row_bytes());
  uint32_t* words = scratch.take<uint32_t>(input.width);
  for (Index y = range.first; y < range.end(); y += chunk) {
    const Index count = min(chunk, range.end() - y), top = y * layer.stride - layer.padding;
    input.top = max<Index>(top, 0);
    input.end = min(top + (count - 1) * layer.stride + layer.kernel, input.height);
    for (Index row = input.top; row < input.end; ++row) {
      if (network.sum_bits) {
        read_row(bands.image, row, input.row<uint32_t>(row));
      } else {
        read_as_floats(network, bands.image, row, words, input.row<float>(row));
      }
    }
    network.prepared[0]->run({bands[0], input, nullptr, {y, count}});
  }
}

void run_rows(const Network& network, const Bands& bands, int nth, Range range) {
  if (nth == 0) return run_first_layer(network, bands, range);
  const Layer& layer = network.layers[nth];
  const Rows* residual = layer.residual == kNoLayer ? nullptr : &bands[layer.residual];
  network.prepared[nth]->run({bands[nth], bands[layer.input], residual, range});
}

// The band's row that starts nearest to its `pixel`th, among the multiples of `alignment`.
Index row_near(const Rows& rows, Index pixel, Index alignment) {
  const Index count = rows.end - rows.begin, step = alignment * rows.width;
  if (pixel >= count * rows.width) return rows.end;
  return rows.begin + min((max<Index>(pixel, 0) + step / 2) / step * alignment, count);
}

// Threads divide the rows of all the levels together: a small level alone is not worth sharing.
void run_layer(const Network& network, const NetworkProblem& problem, const Bands* levels,
               int nth) {
  const auto pixels_in = [&](int level) {
    const Rows& rows = levels[level][nth];
    return (rows.end - rows.begin) * rows.width;
  };
  Index pixels = 0;
  for (int level = 0; level < problem.level_count; ++level) pixels += pixels_in(level);
  const int threads =
      threads_worth(problem.threads, pixels * network.prepared[nth]->cycles_per_pixel);
  const Index alignment = network.sum_bits ? 1 : Bands::kAlignedRows;
  parallel_for(threads, pixels, [&](Index begin, Index end) {
    for (int level = 0; level < problem.level_count; ++level) {
      const Index first = row_near(levels[level][nth], begin, alignment);
      const Index count = row_near(levels[level][nth], end, alignment) - first;
      if (count > 0) run_rows(network, levels[level], nth, {first, count});
      begin -= pixels_in(level);
      end -= pixels_in(level);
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

const PreparedNetwork* prepare_network(const NetworkLayers& given, Storage& storage) {
  const PreparedLayer** prepared = storage.take<const PreparedLayer*>(given.count);
  for (int nth = 0; nth < given.count; ++nth) {
    prepared[nth] = prepare_layer(storage, given.layers[nth], given.sum_bits);
  }
  return storage.create<Network>(Network{{given}, prepared});
}

void run_network(const NetworkProblem& problem) {
  if (problem.level_count == 0) return;
  const Network& network = *static_cast<const Network*>(problem.network);
  const Resampling& first = problem.levels[0].resampling;
  const Index bands = ceil_div(first.rows * first.columns, problem.band_pixels);
  Stopwatch stopwatch(problem.seconds);
  Scratch scratch;
  Bands* levels = scratch.take<Bands>(problem.level_count);
  Pixels image = problem.image;
  const View<float, 3>* outputs = problem.outputs;
  for (int i = 0; i < problem.level_count; ++i) {
    const auto [rows, columns, step] = problem.levels[i].resampling;
    if (step != 1 || rows != image.size[0] || columns != image.size[1]) {
      uint32_t* words = scratch.take<uint32_t>(rows * columns);
      resample(image, problem.levels[i].resampling, words, problem.threads);
      image = {reinterpret_cast<uint8_t*>(words), {rows, columns, 3}, {4 * columns, 4, 1}};
    }
    new (levels + i) Bands(scratch, network, image, problem.levels[i], outputs, bands);
  }
  for (Index band = 0; band < bands; ++band) {
    for (int i = 0; i < problem.level_count; ++i) levels[i].advance_to(band);
    stopwatch.lap(network.count);
    for (int nth = 0; nth < network.count; ++nth) {
      run_layer(network, problem, levels, nth);
      stopwatch.lap(nth);
    }
  }
}

}  // namespace facedet::FACEDET_ISA
