// Resizes a rectangle of an image to a square, in integers, so that a GPU gets the same bytes.
#include "graph/pixels.h"
#include "kernel_table.h"

namespace facedet::FACEDET_ISA {
namespace {

constexpr uint32_t kGrey = 0x808080;

// Along one axis, each pixel blends two of the source that are `gap` apart: linear interpolation,
// spread over half a step where the region shrinks.
struct TapPairs {
  TapPairs(Scratch& scratch, Index start, Index end, Index side)
      : gap(max<Index>((end - start + side) / (2 * side), 1)),
        first(scratch.take<Index>(side)),
        weights(scratch.take<uint32_t>(side)) {
    const Index spread = 128 * (gap - 1);
    for (Index i = 0; i < side; ++i) {
      // In 256ths of a pixel, from the centre of the pixel before the region.
      const Index position = (2 * i + 1) * (end - start) * 128 / side + 128 - spread;
      first[i] = start - 1 + (position >> 8);
      weights[i] = ((position & 255) + spread) / gap;
    }
  }

  Index gap;
  Index* first;
  uint32_t* weights;  // of the second pixel, out of 256
};

// Red and blue share one multiplication.
FACEDET_INLINE uint32_t blend(uint32_t a, uint32_t b, uint32_t weight) {
  const uint32_t red_blue = (a & 0xff00ff) * (256 - weight) + (b & 0xff00ff) * weight + 0x800080;
  const uint32_t green = (a & 0xff00) * (256 - weight) + (b & 0xff00) * weight + 0x8000;
  return (red_blue >> 8 & 0xff00ff) | (green >> 8 & 0xff00);
}

}  // namespace

void cut_region(const Pixels& image, const Region& region, Index side, uint32_t* to) {
  Scratch scratch;
  const TapPairs down(scratch, region.top, region.bottom, side);
  const TapPairs across(scratch, region.left, region.right, side);
  const Index left = across.first[0], width = across.first[side - 1] + across.gap + 1 - left;
  const Index begin = clamp<Index>(left, 0, image.size[1]);
  const Index count = clamp<Index>(left + width, 0, image.size[1]) - begin;
  Pixels strip = image;
  strip.data += begin * image.stride[1];
  strip.size[1] = count;
  const auto read = [&](Index row, uint32_t* words) {
    if (row >= 0 && row < image.size[0]) return read_row(strip, row, words);
    for (Index x = 0; x < count; ++x) words[x] = kGrey;
  };

  uint32_t *upper = scratch.take<uint32_t>(count), *lower = scratch.take<uint32_t>(count);
  uint32_t* line = scratch.take<uint32_t>(width);
  uint32_t *before = scratch.take<uint32_t>(side), *after = scratch.take<uint32_t>(side);
  for (Index x = 0; x < width; ++x) line[x] = kGrey;
  for (Index y = 0; y < side; ++y, to += side) {
    if (y == 0 || down.first[y] != down.first[y - 1]) {
      read(down.first[y], upper);
      read(down.first[y] + down.gap, lower);
    }
    const uint32_t weight = down.weights[y];
    for (Index x = 0; x < count; ++x) line[begin - left + x] = blend(upper[x], lower[x], weight);
    for (Index x = 0; x < side; ++x) {
      before[x] = line[across.first[x] - left];
      after[x] = line[across.first[x] - left + across.gap];
    }
    for (Index x = 0; x < side; ++x) to[x] = blend(before[x], after[x], across.weights[x]);
  }
}

}  // namespace facedet::FACEDET_ISA
