#include "graph/pixels.h"

#include "kernel_table.h"
#include "threads.h"

namespace facedet::FACEDET_ISA {
namespace {

// Returns how many pixels it read. It stops where a whole vector would pass the row's end.
template <bool Reversed>
Index read_triples(const uint8_t* from, Index count, uint32_t* to) {
  Index x = 0;
  for (; 3 * x + kVectorBytes <= 3 * count; x += kLanes<uint32_t>) {
    store(to + x, load_triples<Reversed>(from + 3 * x));
  }
  return x;
}

// Vectorises where the strides are constants.
FACEDET_INLINE void gather(const uint8_t* __restrict from, Index column_stride,
                           Index channel_stride, Index begin, Index end, uint32_t* __restrict to) {
  for (Index x = begin; x < end; ++x) {
    const uint8_t* pixel = from + x * column_stride;
    to[x] = pixel[0] | pixel[channel_stride] << 8 | pixel[2 * channel_stride] << 16;
  }
}

// The source pixels under each pixel along one axis, with weights that add up to 256.
struct Taps {
  Taps(Scratch& scratch, Index outputs, double step, Index inputs)
      : count(min(inputs, Index(step) + (step == Index(step) ? 0 : 2))),
        first(scratch.take<Index>(outputs)),
        weights(scratch.take<uint16_t>(outputs * count)) {
    const double span = min<double>(max(step, 1.0), inputs);
    for (Index i = 0; i < outputs; ++i) {
      const double start = clamp((i + 0.5) * step - span / 2, 0.0, inputs - span);
      first[i] = min(Index(start), inputs - count);
      for (int tap = 0, given = 0; tap < count; ++tap) {
        const int covered = clamp((first[i] + tap + 1 - start) / span, 0.0, 1.0) * 256 + 0.5;
        weights[i * count + tap] = covered - given;
        given = covered;
      }
    }
  }

  Index count;
  Index* first;
  uint16_t* weights;
};

}  // namespace

void read_row(const Pixels& image, Index row, uint32_t* to) {
  const uint8_t* from = image.data + row * image.stride[0];
  const Index count = image.size[1], column = image.stride[1], channel = image.stride[2];
  if (column == 1) return gather(from, 1, channel, 0, count, to);
  if (column == 4 && channel == 1) return gather(from, 4, 1, 0, count, to);
  if (column == 4 && channel == -1) return gather(from, 4, -1, 0, count, to);
  Index done = 0;
  if (column == 3 && channel == 1) done = read_triples<false>(from, count, to);
  if (column == 3 && channel == -1) done = read_triples<true>(from - 2, count, to);
  gather(from, column, channel, done, count, to);
}

void resample(const Pixels& image, const Resampling& resampling, uint32_t* to, int threads) {
  const Index width = image.size[1], rows = resampling.rows, columns = resampling.columns;
  Scratch shared;
  const Taps down(shared, rows, resampling.step, image.size[0]);
  const Taps across(shared, columns, resampling.step, width);
  const double cycles = rows * (down.count * width / 2.0 + across.count * columns);
  parallel_for(threads_worth(threads, cycles), rows, [&](Index begin, Index end) {
    Scratch scratch;
    uint32_t* words = scratch.take<uint32_t>(width);
    const uint8_t* __restrict bytes = reinterpret_cast<uint8_t*>(words);
    uint16_t* __restrict sums = scratch.take<uint16_t>(4 * width);
    for (Index y = begin; y < end; ++y) {
      for (Index i = 0; i < 4 * width; ++i) sums[i] = 128;
      for (Index tap = 0; tap < down.count; ++tap) {
        const uint16_t weight = down.weights[y * down.count + tap];
        if (weight == 0) continue;
        read_row(image, down.first[y] + tap, words);
        for (Index i = 0; i < 4 * width; ++i) sums[i] += bytes[i] * weight;
      }
      for (Index i = 0; i < 4 * width; ++i) sums[i] >>= 8;
      // A pixel's four 16-bit channels share one multiplication.
      const uint16_t* weights = across.weights;
      for (Index x = 0, count = across.count; x < columns; ++x) {
        uint64_t total = 0x0080008000800080;
        for (Index tap = 0; tap < count; ++tap) {
          uint64_t pixel;
          __builtin_memcpy(&pixel, sums + 4 * (across.first[x] + tap), sizeof(pixel));
          total += pixel * *weights++;
        }
        to[y * columns + x] =
            (total >> 8 & 0xff) | (total >> 16 & 0xff00) | (total >> 24 & 0xff0000);
      }
    }
  });
}

}  // namespace facedet::FACEDET_ISA
