// The float32 kernels on float16 and bfloat16 images. Each part is widened, computed and narrowed
// while it is in the cache.
#include "conv/dense_image.h"
#include "conv/tiling.h"
#include "kernel_table.h"
#include "threads.h"

namespace facedet::FACEDET_ISA {
namespace {

using Bits = Vec<uint32_t>;
using Floats = Vec<float>;
constexpr int kStep = kLanes<float>;
constexpr Index kBandFloats = 96 << 10, kFewestBandRows = 8;

struct Bfloat16Format {
  static FACEDET_INLINE Bits widen(Bits half) { return half << 16; }

  static FACEDET_INLINE Bits narrow(Bits bits) { return round_to_bfloat16(Floats(bits)) >> 16; }
};

// Added to 0.5, a subnormal half lands in the low bits of a float, rounded to the nearest.
struct Float16Format {
  static constexpr uint32_t kRebias = (127 - 15) << 23, kOneHalf = 126 << 23;

  static FACEDET_INLINE Bits widen(Bits half) {
    const Bits size = half & 0x7fff, normal = (size << 13) + kRebias;
    const Bits subnormal = Bits(Floats(size + kOneHalf) - 0.5f);
    return (size < 0x400    ? subnormal
            : size < 0x7c00 ? normal
                            : normal + kRebias) |
           (half ^ size) << 16;
  }

  static FACEDET_INLINE Bits narrow(Bits bits) {
    const Bits size = bits & 0x7fffffff;
    const Bits normal =
        min((size - kRebias + 0xfff + (size >> 13 & 1)) >> 13, splat<uint32_t>(0x7c00));
    const Bits subnormal = Bits(Floats(size) + 0.5f) - kOneHalf;
    const Bits half = size < kRebias + (1 << 23) ? subnormal : normal;
    return (size > 0x7f800000 ? splat<uint32_t>(0x7e00) : half) | (bits ^ size) >> 16;
  }
};

template <class Format>
FACEDET_INLINE void convert_vector(float* to, const int16_t* from) {
  const auto halves = Vec<uint16_t, kStep>(load<int16_t, kStep>(from));
  store(to, Floats(Format::widen(__builtin_convertvector(halves, Bits))));
}

template <class Format>
FACEDET_INLINE void convert_vector(int16_t* to, const float* from) {
  store(to, __builtin_convertvector(Format::narrow(Bits(load(from))), Vec<int16_t, kStep>));
}

template <class Format, class To, class From>
void convert_run(To* to, Index to_step, const From* from, Index from_step, Index count) {
  if (to_step == 1 && from_step == 1 && count >= kStep) {
    for (Index i = 0; i + kStep < count; i += kStep) convert_vector<Format>(to + i, from + i);
    return convert_vector<Format>(to + count - kStep, from + count - kStep);
  }
  for (Index first = 0; first < count; first += kStep) {
    From given[kStep] = {};
    To result[kStep];
    const int lanes = lanes_before<float>(count, first);
    for (int i = 0; i < lanes; ++i) given[i] = from[(first + i) * from_step];
    convert_vector<Format>(result, given);
    for (int i = 0; i < lanes; ++i) to[(first + i) * to_step] = result[i];
  }
}

// In the longest runs that both images have. `to` gives the size.
template <class Format, class To, class From>
void convert(const Image<To>& to, const Image<From>& from) {
  constexpr ImageDim kPlanar[] = {kColumn, kRow, kChannel, kBatch};
  constexpr ImageDim kInterleaved[] = {kChannel, kColumn, kRow, kBatch};
  const ImageDim* order =
      to.stride[kChannel] == 1 && to.size[kChannel] > 1 ? kInterleaved : kPlanar;
  const Index to_step = to.stride[order[0]], from_step = from.stride[order[0]];
  Index run = to.size[order[0]], runs = 1;
  int outer = 1;
  while (outer < 4 && to.stride[order[outer]] == run * to_step &&
         from.stride[order[outer]] == run * from_step) {
    run *= to.size[order[outer++]];
  }
  for (int i = outer; i < 4; ++i) runs *= to.size[order[i]];
  Index position[4] = {};
  for (Index nth = 0; run > 0 && nth < runs; ++nth) {
    Index to_offset = 0, from_offset = 0;
    for (int i = outer; i < 4; ++i) {
      to_offset += position[i] * to.stride[order[i]];
      from_offset += position[i] * from.stride[order[i]];
    }
    convert_run<Format>(to.data + to_offset, to_step, from.data + from_offset, from_step, run);
    for (int i = outer; i < 4 && ++position[i] == to.size[order[i]]; ++i) position[i] = 0;
  }
}

// Of the same size, and planar unless `half` has adjacent channels.
Image<float> floats_like(Scratch& scratch, const Image<int16_t>& half) {
  return dense_image(scratch.take<float>(element_count(half)), half.size,
                     has_adjacent_channels(half));
}

template <class Format>
void convolve_band(const HalfConvProblem& problem, ConvProblem<float> conv, const Tile& band) {
  const Index reach = (conv.weight.size[kTapRow] - 1) * conv.rows.dilation;
  const Index top = conv.rows.origin + band.rows.first * conv.rows.stride;
  const Index bottom = top + (band.rows.count - 1) * conv.rows.stride,
              height = problem.input.size[kRow];
  const Index first = clamp<Index>(top + min<Index>(reach, 0), 0, height);
  const Index end = clamp(bottom + max<Index>(reach, 0) + 1, first, height);
  const Image<int16_t> input = slice(
      slice(problem.input, kBatch, band.images.first, band.images.count), kRow, first, end - first);
  const Image<int16_t> output = slice(problem.output, band, {0, problem.output.size[kChannel]});
  Scratch scratch;
  conv.input = floats_like(scratch, input);
  conv.output = floats_like(scratch, output);
  conv.rows.origin = top - first;
  convert<Format>(conv.input, input);
  conv2d(conv);
  convert<Format>(output, conv.output);
}

template <class Format>
void convolve(const HalfConvProblem& problem) {
  ConvProblem<float> conv = problem.rest;
  const auto [images, channels, rows, columns] = problem.output.size;
  const Index *input = problem.input.size, *weight = conv.weight.size;
  const Index row_floats = channels * columns + input[kChannel] * input[kColumn] * conv.rows.stride;
  const Index weights = channels * weight[kIn] * weight[kTapRow] * weight[kTapColumn];
  // Each band packs the weights again, so it should be much larger than they are.
  const Index band_floats = max(kBandFloats, 16 * weights);
  const Index fewest_rows = weight[kTapRow] > 1 ? kFewestBandRows : 1;
  const Index band_rows = max(band_floats / row_floats, fewest_rows);
  // With a width of 1, the tiles are bands of whole rows.
  const bool by_band =
      images * rows >= conv.threads * min(band_rows, max(fewest_rows, 4 * weights / row_floats));
  const double cycles = double(images) * rows * (columns * weights / (2 * kStep) + row_floats / 4);
  const int threads = by_band ? threads_worth(conv.threads, cycles) : 1;
  if (by_band) conv.threads = 1;
  const Tiling bands(images, rows, 1, band_rows, 1, threads, false);
  parallel_tasks(threads, bands.tiles(), [&](Index nth) {
    Tile band = bands.tile_of(nth);
    band.columns = {0, problem.output.size[kColumn]};
    convolve_band<Format>(problem, conv, band);
  });
}

template <class Format>
void fold(const ColumnsProblem<int16_t>& problem) {
  const Index* size = problem.patches.size;
  const Index images = size[0], channels = size[1], plane = size[2] * size[3] * size[4] * size[5];
  const int threads = threads_worth(problem.threads, images * channels * plane / 2.0);
  const Index parts =
      min(max(ceil_div(channels * plane, kBandFloats), ceil_div(threads, images)), channels);
  parallel_tasks(threads, images * parts, [&](Index task) {
    const Index nth = task / parts;
    const Range some = part_of(channels, parts, task % parts);
    const Image<int16_t> image =
        slice(slice(problem.image, kBatch, nth, 1), kChannel, some.first, some.count);
    Scratch scratch;
    ColumnsProblem<float> wide{with_data(problem.patches, scratch.take<float>(some.count * plane)),
                               floats_like(scratch, image), problem.rows, problem.columns, 1};
    wide.patches.size[0] = 1;
    wide.patches.size[1] = some.count;
    const int16_t* patches = problem.patches.data + (nth * channels + some.first) * plane;
    convert_run<Format>(wide.patches.data, 1, patches, 1, some.count * plane);
    col2im(wide);
    convert<Format>(image, wide.image);
  });
}

template <class To, class From>
void convert_array(To* to, const From* from, Index count, bool is_bfloat) {
  is_bfloat ? convert_run<Bfloat16Format>(to, 1, from, 1, count)
            : convert_run<Float16Format>(to, 1, from, 1, count);
}

}  // namespace

void widen_half(float* to, const int16_t* from, Index count, bool is_bfloat) {
  convert_array(to, from, count, is_bfloat);
}

void narrow_half(int16_t* to, const float* from, Index count, bool is_bfloat) {
  convert_array(to, from, count, is_bfloat);
}

void col2im_half(const ColumnsProblem<int16_t>& problem, bool is_bfloat) {
  is_bfloat ? fold<Bfloat16Format>(problem) : fold<Float16Format>(problem);
}

void conv2d_half(const HalfConvProblem& problem) {
  problem.is_bfloat ? convolve<Bfloat16Format>(problem) : convolve<Float16Format>(problem);
}

}  // namespace facedet::FACEDET_ISA
