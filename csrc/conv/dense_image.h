// Images whose elements are one run of memory.
#pragma once

#include "conv/copy.h"
#include "scratch.h"

namespace facedet::FACEDET_ISA {

template <class T>
FACEDET_INLINE Index element_count(const Image<T>& image) {
  return image.size[kBatch] * image.size[kChannel] * image.size[kRow] * image.size[kColumn];
}

template <class T>
Image<T> dense_image(T* data, const Index (&size)[4], bool channels_last) {
  const auto& [images, channels, rows, columns] = size;
  if (channels_last) return interleaved(data, images, channels, rows, columns, channels);
  return {data,
          {images, channels, rows, columns},
          {channels * rows * columns, rows * columns, columns, 1}};
}

template <class T>
bool is_dense(const Image<T>& image, bool channels_last) {
  const Image<T> dense = dense_image(image.data, image.size, channels_last);
  bool matches = true;
  for (int dim = 0; dim < 4; ++dim) {
    matches &= image.size[dim] == 1 || image.stride[dim] == dense.stride[dim];
  }
  return matches;
}

// The image itself if it is contiguous or channels_last, and otherwise a channels_last copy.
template <class T>
Image<T> made_dense(Scratch& scratch, const Image<T>& image) {
  if (is_dense(image, true) || is_dense(image, false)) return image;
  const Image<T> copy = dense_image(scratch.take<T>(element_count(image)), image.size, true);
  copy_image(copy, image);
  return copy;
}

}  // namespace facedet::FACEDET_ISA
