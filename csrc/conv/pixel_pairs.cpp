#include "conv/pixel_pairs.h"

#include "conv/axis.h"
#include "conv/conv2d_bfloat16.h"
#include "conv/dense_image.h"
#include "conv/exponents.h"

namespace facedet::FACEDET_ISA {
namespace {

// Position p along `dim` pairs positions first + p and second + p. Outside the image they are zero.
struct Overlay {
  ImageDim dim;
  Index first, second, count;
};

// Where `position` is in an array of `size` with zeros on both sides, or null among the zeros.
// It shortens `count` to what lies on the same side of each end.
const Bfloat16* locate(const Bfloat16* array, Index size, Index position, Index& count) {
  if (position >= size) return nullptr;
  count = min(count, position < 0 ? -position : size - position);
  return position < 0 ? nullptr : array + position;
}

FACEDET_INLINE void pair_run(Bfloat16Pair* to, const Bfloat16* first, const Bfloat16* second,
                             Index count, Exponents& exponents) {
  const auto pair_vector = [&](Index i, int lanes) __attribute__((always_inline)) {
    const Vec<float> pairs = pair_up(first ? load_wide(first + i, lanes) : Vec<float>{},
                                     second ? load_wide(second + i, lanes) : Vec<float>{});
    exponents.add_pairs(pairs);
    store_exact(to + i, pairs, lanes);
  };
  Index i = 0;
  for (; i + kLanes<float> <= count; i += kLanes<float>) pair_vector(i, kLanes<float>);
  if (i < count) pair_vector(i, count - i);
}

Exponents overlay_image(Scratch& scratch, const Image<Bfloat16>& given, const Overlay& overlay,
                        int threads, Image<Bfloat16Pair>& paired) {
  const Image<Bfloat16> image = made_dense(scratch, given);
  const bool channels_last = is_dense(image, true);
  paired = with_data<Bfloat16Pair>(image, nullptr);
  paired.size[overlay.dim] = overlay.count;
  const Index total = element_count(paired);
  paired = dense_image(scratch.take<Bfloat16Pair>(total), paired.size, channels_last);
  // A slab is what one index of all the dimensions outside `dim` selects.
  const Index step = paired.stride[overlay.dim];
  const Index slab = image.size[overlay.dim] * step, paired_slab = overlay.count * step;
  return measure_in_parallel(threads, total, [&](Range share) {
    Exponents exponents;
    for (Index done = share.first, count; done < share.end(); done += count) {
      const Bfloat16* from = image.data + done / paired_slab * slab;
      const Index within = done % paired_slab;
      count = min(paired_slab - within, share.end() - done);
      const Bfloat16* first = locate(from, slab, overlay.first * step + within, count);
      const Bfloat16* second = locate(from, slab, overlay.second * step + within, count);
      pair_run(paired.data + done, first, second, count, exponents);
    }
    return exponents;
  });
}

}  // namespace

bool pair_pixels(Scratch& scratch, const ConvProblem<Bfloat16>& problem,
                 ConvProblem<Bfloat16Pair>& paired) {
  paired = shapes_as<Bfloat16Pair>(problem);
  const Index images = problem.output.size[kBatch], rows = problem.output.size[kRow];
  // An odd count leaves a half-empty image or row, of which the larger count wastes less.
  const ImageDim dim = images % 2 == 0 || images >= rows ? kBatch : kRow;
  const Index half = ceil_div(problem.output.size[dim], 2);
  const Overlay outputs{dim, 0, half, half};
  Overlay inputs = outputs;
  if (dim == kRow) {
    const Axis& axis = problem.rows;
    const Index last = source_of(axis, half - 1, problem.weight.size[kTapRow] - 1);
    inputs = {kRow, axis.origin, source_of(axis, half, 0), last + 1 - axis.origin};
    paired.rows.origin = 0;
    if (inputs.count > 4 * problem.input.size[kRow]) return false;  // it would be mostly padding
  }
  const int threads = problem.threads;
  const Exponents input = overlay_image(scratch, problem.input, inputs, threads, paired.input);
  const Exponents output = overlay_image(scratch, problem.output, outputs, threads, paired.output);
  return input.multiply_exactly(output);
}

}  // namespace facedet::FACEDET_ISA
