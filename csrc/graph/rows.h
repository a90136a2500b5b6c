// The output of one layer, or those rows of it that are held at the moment.
#pragma once

#include "conv/tiling.h"
#include "graph/problems.h"

namespace facedet::FACEDET_ISA {

// Rows [top, end) are held, with adjacent channels, pixels and rows.
struct Rows {
  Index height, width, channels, element_bytes;
  Index top, end;
  Index image_bytes;  // from one image of a batch to the next
  void* data;

  Index row_bytes() const { return width * channels * element_bytes; }

  template <class T>
  T* row(Index y, Index image = 0) const {
    char* start = static_cast<char*>(data) + image * image_bytes;
    return reinterpret_cast<T*>(start + (y - top) * row_bytes());
  }

  template <class T>
  Image<T> view(Range images, Range rows) const {
    Image<T> result = interleaved(row<T>(rows.first, images.first), images.count, channels,
                                  rows.count, width, channels);
    if (images.count > 1) result.stride[kBatch] = image_bytes / sizeof(T);
    return result;
  }

  template <class T>
  Image<T> held(Range images) const {
    return view<T>(images, {top, end - top});
  }

  // Moves the rows from `first` on to the start of the memory. `first` is at most `end`.
  void drop_rows_before(Index first) {
    if (first <= top) return;
    if (data) __builtin_memmove(data, row<char>(first), (end - first) * row_bytes());
    top = first;
  }
};

// The input rows that some output rows read. It may reach into the padding.
FACEDET_INLINE Range rows_under(const Window& window, Range outputs) {
  const Index span = (window.kernel - 1) * window.dilation + 1;
  return {outputs.first * window.stride - window.padding,
          (outputs.count - 1) * window.stride + span};
}

}  // namespace facedet::FACEDET_ISA
