// Runs a network's layers over an image's pyramid, or over regions of it.
#include <time.h>

#include "graph/bands.h"
#include "graph/layers.h"
#include "graph/pixels.h"
#include "kernel_table.h"
#include "threads.h"

namespace facedet::FACEDET_ISA {
namespace {

// The first layer converts this much of the image at a time, so that it stays in the cache.
constexpr Index kInputChunkBytes = 96 << 10;
// Enough for the last layers, of a few pixels each, to reuse their weights.
constexpr Index kRegionsAtOnce = 6;

struct Network : PreparedNetwork {
  const PreparedLayer** prepared;
};

void normalize(const Network& network, const uint32_t* words, Index pixels, float* __restrict to) {
  const uint8_t* bytes = reinterpret_cast<const uint8_t*>(words);
  const float scale = network.input_scale, offset = network.input_offset;
  for (Index i = 0; i < pixels * kImageChannels; ++i) to[i] = bytes[i] * scale + offset;
}

void run_rows(const Network& network, const Bands& bands, int nth, const Rows& input, Range rows) {
  const PreparedLayer& layer = *network.prepared[nth];
  layer.run({bands.values(), bands[nth], input, {0, 1}, rows, {0, layer.slice_count}});
}

void run_first_layer(const Network& network, const Bands& bands, Range range) {
  const Window& window = network.layers[0].rows;
  Rows input = bands[kNoLayer];
  const Index chunk =
      clamp<Index>(kInputChunkBytes / (input.row_bytes() * window.stride), 1, range.count);
  Scratch scratch;
  const Index most_rows = min(rows_under(window, {0, chunk}).count, input.height);
  input.data = scratch.take<char>(most_rows * input.row_bytes());
  uint32_t* words = scratch.take<uint32_t>(input.width);
  for (Index y = range.first; y < range.end(); y += chunk) {
    const Range rows{y, min(chunk, range.end() - y)}, under = rows_under(window, rows);
    input.top = max<Index>(under.first, 0);
    input.end = min(under.end(), input.height);
    for (Index row = input.top; row < input.end; ++row) {
      if (network.sum_bits) {
        read_row(bands.image, row, input.row<uint32_t>(row));
      } else {
        read_row(bands.image, row, words);
        normalize(network, words, input.width, input.row<float>(row));
      }
    }
    run_rows(network, bands, 0, input, rows);
  }
}

// The band's row that starts nearest to its `pixel`th, among the multiples of `alignment`.
Index row_near(Range band, Index width, Index pixel, Index alignment) {
  if (pixel >= band.count * width) return band.end();
  const Index step = alignment * width;
  return band.first + min((max<Index>(pixel, 0) + step / 2) / step * alignment, band.count);
}

// Threads divide the rows of all the levels together: a small level alone is not worth sharing.
void run_layer(const Network& network, const ImageProblem& problem, const Bands* levels, int nth) {
  const auto pixels_in = [&](int level) {
    return levels[level].new_rows(nth).count * levels[level][nth].width;
  };
  Index pixels = 0;
  for (int level = 0; level < problem.level_count; ++level) pixels += pixels_in(level);
  const int threads =
      threads_worth(problem.threads, pixels * network.prepared[nth]->cycles_per_pixel);
  const Index alignment = network.prepared[nth]->row_alignment;
  parallel_for(threads, pixels, [&](Index begin, Index end) {
    for (int level = 0; level < problem.level_count; ++level) {
      const Bands& bands = levels[level];
      const Index width = bands[nth].width;
      const Index first = row_near(bands.new_rows(nth), width, begin, alignment);
      const Range rows{first, row_near(bands.new_rows(nth), width, end, alignment) - first};
      if (rows.count > 0 && nth == 0) {
        run_first_layer(network, bands, rows);
      } else if (rows.count > 0) {
        run_rows(network, bands, nth, bands[network.layers[nth].input], rows);
      }
      begin -= pixels_in(level);
      end -= pixels_in(level);
    }
  });
}

// Takes some of the regions through every layer, on the calling thread.
void run_regions(const Network& network, const RegionsProblem& problem, Range regions) {
  Scratch scratch;
  const auto whole = [&](Index height, Index width, Index channels, bool is_float) {
    Rows rows{height, width, channels, is_float ? Index{sizeof(float)} : 1, 0, height, 0, nullptr};
    rows.image_bytes = height * rows.row_bytes();
    rows.data = scratch.take<char>(regions.count * rows.image_bytes);
    return rows;
  };
  const Level& level = problem.level;
  const Index side = level.resampling.rows;
  Rows* values = scratch.take<Rows>(network.count + 1) + 1;
  const Rows& input = values[kNoLayer] = whole(side, side, kImageChannels, !network.sum_bits);
  uint32_t* words = scratch.take<uint32_t>(side * side);
  for (Index i = 0; i < regions.count; ++i) {
    const Region& region = problem.regions[regions.first + i];
    cut_region(problem.image, region, side, network.sum_bits ? input.row<uint32_t>(0, i) : words);
    if (!network.sum_bits) normalize(network, words, side * side, input.row<float>(0, i));
  }
  for (int nth = 0; nth < network.count; ++nth) {
    const Layer& layer = network.layers[nth];
    const bool is_float = layer.is_output || !network.sum_bits;
    Rows& rows = values[nth] = whole(level.rows[nth], level.columns[nth], layer.channels, is_float);
    if (layer.is_output) {
      rows.data = reinterpret_cast<char*>(problem.outputs) + regions.first * rows.image_bytes;
    }
    const PreparedLayer& prepared = *network.prepared[nth];
    const Range images{0, regions.count}, slices{0, prepared.slice_count};
    prepared.run({values, rows, values[layer.input], images, {0, rows.height}, slices});
  }
}

// A detector's scores need no guard, and without one they cannot depend on the threads.
const PreparedLayer* prepare_layer(Storage& storage, const Layer& layer, int sum_bits) {
  if (layer.kind != LayerKind::kConv) return prepare_weightless(storage, layer);
  if (sum_bits) return prepare_int8_conv(storage, layer, sum_bits);
  return prepare_float_conv(storage, layer,
                            suits_winograd(layer) ? Algorithm::kWinograd : Algorithm::kDirect);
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

const PreparedNetwork* prepare_image_network(const NetworkLayers& given, Storage& storage) {
  const PreparedLayer** prepared = storage.take<const PreparedLayer*>(given.count);
  for (int nth = 0; nth < given.count; ++nth) {
    prepared[nth] = prepare_layer(storage, given.layers[nth], given.sum_bits);
  }
  return storage.create<Network>(Network{{given}, prepared});
}

void run_image_network(const ImageProblem& problem) {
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

void run_on_regions(const RegionsProblem& problem) {
  if (problem.count == 0) return;
  const Network& network = *static_cast<const Network*>(problem.network);
  double cycles = 0;
  for (int nth = 0; nth < network.count; ++nth) {
    const Index pixels = problem.count * problem.level.rows[nth] * problem.level.columns[nth];
    cycles += pixels * network.prepared[nth]->cycles_per_pixel;
  }
  const int threads = min<Index>(threads_worth(problem.threads, cycles), problem.count);
  const Index groups =
      min(round_up(ceil_div(problem.count, kRegionsAtOnce), threads), problem.count);
  parallel_tasks(threads, groups, [&](Index nth) {
    run_regions(network, problem, part_of(problem.count, groups, nth));
  });
}

}  // namespace facedet::FACEDET_ISA
