// A crop that shrinks about n times is interpolated between the means of blocks of n x n pixels.
// Only the blocks under the crop are computed. Outside the image, all is black.
#include "alignment/problems.h"
#include "graph/pixels.h"
#include "kernel_table.h"
#include "simd_pixels.h"
#include "threads.h"

namespace facedet::FACEDET_ISA {
namespace {

constexpr Index kTriple = 3;
// Beyond this, a 16-bit reciprocal could round a mean of 255 up to 256.
constexpr Index kLargestBlock = 128;

using Shorts = Vec<uint16_t>;

// Bytes in 16-bit lanes, where they have room to be summed.
struct Widened {
  Shorts even, odd;
};

template <class V>
FACEDET_INLINE Widened widen(V bytes) {
  return {Shorts(bytes) & 0xff, Shorts(bytes) >> 8};
}

// to[i] = (bias + the sum of `terms` bytes from i, `stride` apart) / divisor, for a divisor
// above 1.
void average(const uint8_t* from, Index stride, Index terms, Index divisor, uint16_t bias,
             Index count, uint8_t* to) {
  const uint16_t reciprocal = ceil_div(1 << 16, divisor);
  if (count < kVectorBytes) {
    for (Index i = 0; i < count; ++i) {
      uint32_t sum = bias;
      for (Index term = 0; term < terms; ++term) sum += from[i + term * stride];
      to[i] = sum * reciprocal >> 16;
    }
    return;
  }
  const Shorts scale = splat(reciprocal);
  for (Index next = 0; next < count; next += kVectorBytes) {
    const Index i = min(next, count - kVectorBytes);  // the last vector overlaps the one before
    Shorts even = splat(bias), odd = even;
    for (Index term = 0; term < terms; ++term) {
      const Widened bytes = widen(load(from + i + term * stride));
      even += bytes.even;
      odd += bytes.odd;
    }
    store(to + i, Vec<uint8_t>(multiply_high(even, scale) | multiply_high(odd, scale) << 8));
  }
}

// Makes `count` pixels that are `stride` bytes apart adjacent.
void pack_triples(const uint8_t* from, Index stride, Index count, uint8_t* to) {
  if (stride == kTriple) {
    __builtin_memcpy(to, from, kTriple * count);
    return;
  }
#pragma GCC unroll 8
  for (Index i = 1; i < count; ++i, from += stride, to += kTriple) {
    __builtin_memcpy(to, from, sizeof(uint32_t));  // the next pixel overwrites the fourth byte
  }
  __builtin_memcpy(to, from, kTriple);
}

struct Range {
  Index begin, end;
};

// The blocks along one axis that a crop reads. Those outside the image are left out, but for one
// on each side, at which positions are clamped.
struct Span {
  // The crop's corners are at `start`, plus neither, one or both of `across` and `down`.
  Span(double start, double across, double down, Index pixels, Index block) {
    const double blocks = ceil_div(pixels, block);
    const double low = start + min(across, 0.0) + min(down, 0.0);
    const double high = start + max(across, 0.0) + max(down, 0.0);
    first = __builtin_floor(clamp(low, -1.0, blocks));
    count = Index(__builtin_floor(clamp(high, -1.0, blocks))) + 2 - first;
    inside = {max<Index>(first, 0), min<Index>(first + count, blocks)};
  }

  Index first, count;
  Range inside;  // the image
};

// A crop's place among the blocks.
struct Footprint {
  Footprint(const Pixels& image, Index block, const Similarity& at, Index size)
      : block(block),
        at(at),
        last(size - 1),
        columns(at.x, last * at.cosine, -last * at.sine, image.size[1], block),
        rows(at.y, last * at.sine, last * at.cosine, image.size[0], block) {}

  // The blocks of a row that the crop reads. A turned crop covers only part of its bounds.
  Range read_in(Index row) const {
    // Along each of its own axes, the crop reaches from 0 to `length`, and its taps `margin` more.
    const double length = last * (at.cosine * at.cosine + at.sine * at.sine);
    const double margin = 1.01 * (__builtin_fabs(at.cosine) + __builtin_fabs(at.sine));
    double low = columns.inside.begin, high = columns.inside.end;
    const auto narrow = [&](double slope, double offset) {
      if (slope == 0) return;
      const double a = (-margin - offset) / slope, b = (length + margin - offset) / slope;
      low = clamp(at.x + min(a, b), low, high);
      high = clamp(at.x + max(a, b) + 1, low, high);
    };
    narrow(at.cosine, (row - at.y) * at.sine);
    narrow(-at.sine, (row - at.y) * at.cosine);
    return {Index(low), Index(high)};
  }

  Index block;
  Similarity at;  // in blocks
  Index last;     // the crop's last row and column
  Span columns, rows;
};

// Writes the means of the blocks that the crop reads, as triples, among all those of its spans.
void reduce(const Pixels& image, const Footprint& crop, uint8_t* blocks) {
  const Index block = crop.block;
  const bool is_packed = image.stride[2] == 1 && (image.stride[1] == 3 || image.stride[1] == 4);
  const Index pixel = is_packed ? image.stride[1] : sizeof(uint32_t);
  const auto bytes_of = [&](Index pixels) { return (pixels - 1) * pixel + kTriple; };

  Scratch scratch;
  const Index widest = crop.columns.count * block;
  uint32_t* words = is_packed ? nullptr : scratch.take<uint32_t>(block * widest);
  uint8_t *down = scratch.take<uint8_t>(widest * pixel),
          *across = scratch.take<uint8_t>(widest * pixel);
  for (Index row = crop.rows.inside.begin; row < crop.rows.inside.end; ++row) {
    const auto [begin, end] = crop.read_in(row);
    if (begin == end) continue;
    const Index top = row * block, left = begin * block, whole_width = (end - begin) * block;
    const Index height = min(block, image.size[0] - top);
    const Index width = min(whole_width, image.size[1] - left);
    const uint8_t* from = image.data + top * image.stride[0] + left * image.stride[1];
    Index stride = image.stride[0];
    if (!is_packed) {
      const Pixels part{from, {height, width, kTriple}, {stride, image.stride[1], image.stride[2]}};
      for (Index y = 0; y < height; ++y) read_row(part, y, words + y * width);
      from = reinterpret_cast<const uint8_t*>(words);
      stride = width * pixel;
    }
    if (block > 1) {
      // Ties round up in one pass and down in the other, so that no brightness is gained.
      average(from, stride, height, block, block / 2, bytes_of(width), down);
      for (Index i = bytes_of(width); i < bytes_of(whole_width); ++i) down[i] = 0;
      average(down, pixel, block, block, (block - 1) / 2, bytes_of(whole_width - block + 1),
              across);
      from = across;
    }
    const Index first = (row - crop.rows.first) * crop.columns.count + begin - crop.columns.first;
    pack_triples(from, block * pixel, end - begin, blocks + kTriple * first);
  }
}

struct LowHalves {
  static constexpr int source(int lane, int) { return 2 * lane; }
};

// From a to b, by `weight` out of 256.
FACEDET_INLINE Widened blend(Widened a, Widened b, Shorts weight) {
  const auto one = [&](Shorts a, Shorts b) { return ((a << 8) + (b - a) * weight + 128) >> 8; };
  return {one(a.even, b.even), one(a.odd, b.odd)};
}

// Each of `pairs` holds a pixel, and then its neighbour on the right.
FACEDET_INLINE Widened blend_pairs(const uint64_t* pairs, Shorts weight) {
  const Vec<uint64_t> a = load(pairs), b = load(pairs + kLanes<uint64_t>);
  const Vec<float> left = shuffle<float, LowHalves>(Vec<float>(a), Vec<float>(b));
  const Vec<float> right = shuffle<float, LowHalves>(Vec<float>(a >> 24), Vec<float>(b >> 24));
  return blend(widen(left), widen(right), weight);
}

// Positions along one axis, as the pixel before each and the weight of the one after.
struct Positions {
  FACEDET_INLINE Positions(Vec<float> at, Index count) {
    const Vec<float> inside = clamp(at, Vec<float>{}, splat(float(count - 1)));
    const auto fixed = __builtin_convertvector(inside * 256 + 0.5f, IntVec<float>);
    before = min(fixed >> 8, splat(int32_t(count - 2)));
    const IntVec<float> weight = fixed - (before << 8);
    weights = weight | weight << 16;
  }

  IntVec<float> before, weights;  // a weight is in both halves of its lane
};

// Bilinear. A row's loads are a scalar pass of their own, which is faster than gather instructions.
void interpolate(const uint8_t* blocks, Index rows, Index columns, const Similarity& at, Index size,
                 uint8_t* crop) {
  constexpr int kStep = kLanes<float>;
  const Index padded = round_up(size, kStep), pitch = kTriple * columns;
  Scratch scratch;
  int32_t* offsets = scratch.take<int32_t>(padded);
  int32_t *across = scratch.take<int32_t>(padded), *down = scratch.take<int32_t>(padded);
  uint64_t *upper = scratch.take<uint64_t>(padded), *lower = scratch.take<uint64_t>(padded);
  uint8_t* triples = scratch.take<uint8_t>(padded * sizeof(uint32_t));
  const auto lanes = __builtin_convertvector(lane_numbers<float>(), Vec<float>);
  const float cosine = at.cosine, sine = at.sine;
  for (Index v = 0; v < size; ++v, crop += kTriple * size) {
    const float left = at.x - v * at.sine, top = at.y + v * at.cosine;
    for (Index u = 0; u < padded; u += kStep) {
      const Vec<float> us = lanes + float(u);
      const Positions x(left + us * cosine, columns), y(top + us * sine, rows);
      store(offsets + u, y.before * int32_t(pitch) + x.before * int32_t(kTriple));
      store(across + u, x.weights);
      store(down + u, y.weights);
    }
#pragma GCC unroll 4
    for (Index u = 0; u < padded; ++u) {
      const uint8_t* pair = blocks + offsets[u];
      __builtin_memcpy(upper + u, pair, sizeof(uint64_t));
      __builtin_memcpy(lower + u, pair + pitch, sizeof(uint64_t));
    }
    for (Index u = 0; u < padded; u += kStep) {
      const Shorts weight = Shorts(load(across + u));
      const Widened mixed = blend(blend_pairs(upper + u, weight), blend_pairs(lower + u, weight),
                                  Shorts(load(down + u)));
      store_triples(triples + kTriple * u, Vec<uint32_t>(mixed.even | mixed.odd << 8));
    }
    __builtin_memcpy(crop, triples, kTriple * size);
  }
}

Index block_for(const Similarity& at) {
  const double scale = __builtin_sqrt(at.cosine * at.cosine + at.sine * at.sine);
  return clamp<double>(scale + 0.5, 1, kLargestBlock);
}

void cut_crop(const Pixels& image, const Similarity& in_pixels, Index size, uint8_t* crop) {
  const Index block = block_for(in_pixels);
  const double centre = (block - 1) / 2.0;  // of the first block
  Similarity at{in_pixels.cosine / block, in_pixels.sine / block, (in_pixels.x - centre) / block,
                (in_pixels.y - centre) / block};
  const Footprint footprint(image, block, at, size);
  const Span &rows = footprint.rows, &columns = footprint.columns;

  Scratch scratch;
  // The last pair is read as eight bytes.
  auto* blocks =
      scratch.take_zeroed<uint8_t>(rows.count * columns.count * kTriple + sizeof(uint64_t));
  reduce(image, footprint, blocks);
  at.x -= columns.first;
  at.y -= rows.first;
  interpolate(blocks, rows.count, columns.count, at, size, crop);
}

}  // namespace

void cut_crops(const CropProblem& problem) {
  const Index count = problem.crops.size[0], size = problem.crops.size[1];
  constexpr double kPixelCycles = 4;  // at least, and more where blocks are averaged
  const int threads = threads_worth(problem.threads, kPixelCycles * count * size * size);
  parallel_tasks(min<Index>(threads, count), count, [&](Index nth) {
    uint8_t* crop = problem.crops.data + nth * size * size * kTriple;
    cut_crop(problem.image, problem.similarities[nth], size, crop);
  });
}

}  // namespace facedet::FACEDET_ISA
