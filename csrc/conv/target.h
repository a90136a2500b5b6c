// Where a tile's results go: straight to an output with adjacent channels, or through a buffer.
#pragma once

#include "conv/tiling.h"
#include "scratch.h"

namespace facedet::FACEDET_ISA {

// A pointer to each pixel of `image`, in order.
template <class T>
T** pixel_pointers(Scratch& scratch, const Image<T>& image) {
  T** const pointers = scratch.take<T*>(pixel_count(image));
  T** to = pointers;
  const Index width = image.size[kColumn], column_stride = image.stride[kColumn];
  for (Index n = 0; n < image.size[kBatch]; ++n) {
    for (Index y = 0; y < image.size[kRow]; ++y, to += width) {
      T* row = image.data + n * image.stride[kBatch] + y * image.stride[kRow];
      for (Index x = 0; x < width; ++x) to[x] = row + x * column_stride;
    }
  }
  return pointers;
}

template <class T>
class Target {
 public:
  Target(Scratch& scratch, const Image<T>& output, const Tile& tile, int max_pitch)
      : output_(slice(output, tile, {0, output.size[kChannel]})),
        written_(output_),
        buffered_(!has_adjacent_channels(output)) {
    if (buffered_) {
      written_ = interleaved(scratch.take<T>(tile.pixels() * max_pitch), tile.images.count,
                             max_pitch, tile.rows.count, tile.columns.count, max_pitch);
    }
    pixels = pixel_pointers(scratch, written_);
  }

  // A panel's channels go at pixels[i] + offset_of(panel), and are then delivered.
  Index offset_of(const Panel& panel) const { return buffered_ ? 0 : panel.outputs.first; }

  void deliver(const Panel& panel) const {
    if (!buffered_) return;
    copy_image(slice(output_, kChannel, panel.outputs.first, panel.outputs.count),
               slice(written_, kChannel, 0, panel.outputs.count));
  }

  T** pixels;

 private:
  Image<T> output_, written_;
  bool buffered_;
};

}  // namespace facedet::FACEDET_ISA
