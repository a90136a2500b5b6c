// Copies between memory layouts, and between float and Bfloat16.
#pragma once

#include "simd_bfloat16.h"

namespace facedet::FACEDET_ISA {

// Only what was wider than To needs rounding.
template <class From, class To>
FACEDET_INLINE void store_copy(To* to, Vec<Wide<To>> values, int count) {
  sizeof(From) > sizeof(To) ? store_rounded(to, values, count) : store_exact(to, values, count);
}

// to[j * to_pitch + i] = from[i * from_pitch + j], for at most a vector of rows and of columns.
// Inlined into a loop, its many addresses and vectors would spill.
template <bool Whole, class To, class From>
__attribute__((noinline)) void transpose_block(To* to, Index to_pitch, const From* from,
                                               Index from_pitch, int rows, int columns) {
  using T = Wide<To>;
  Vec<T> block[kLanes<T>];
  FACEDET_UNROLL
  for (int i = 0; i < kLanes<T>; ++i, from += from_pitch) {
    block[i] = opaque(Whole ? load_wide(from) : i < rows ? load_wide(from, columns) : Vec<T>{});
  }
  transpose<T>(block);
  FACEDET_UNROLL
  for (int j = 0; j < kLanes<T>; ++j, to += to_pitch) {
    if (Whole || j < columns) store_copy<From>(to, block[j], Whole ? kLanes<T> : rows);
  }
}

// A matrix of pixels by channels.
template <class T>
struct Run {
  T* data;
  Index pixel_stride, channel_stride;
};

// Part `Part` of three vectors interleaved: first from the first two, then with the third mixed in.
template <int Part, bool Third>
struct InterleaveThree {
  static constexpr int source(int lane, int lanes) {
    const int pixel = (Part * lanes + lane) / 3, channel = (Part * lanes + lane) % 3;
    return Third ? (channel == 2 ? lanes + pixel : lane) : (channel == 1 ? lanes + pixel : pixel);
  }
};

// Colour images are common enough to be spared a whole transposition for three rows.
template <class To, class From>
void interleave_three(To* to, const From* from, Index plane_stride, Index pixels) {
  using T = Wide<To>;
  for (Index pixel = 0; pixel < pixels; pixel += kLanes<T>) {
    const auto plane = [&](int c) {
      return load_wide(from + c * plane_stride + pixel, lanes_before<T>(pixels, pixel));
    };
    const Vec<T> a = plane(0), b = plane(1), c = plane(2);
    const auto write = [&](auto part) {
      constexpr int kPart = decltype(part)::value;
      const Vec<T> two = shuffle<T, InterleaveThree<kPart, false>>(a, b);
      const Index at = 3 * pixel + kPart * kLanes<T>;
      store_copy<From>(to + at, shuffle<T, InterleaveThree<kPart, true>>(two, c),
                       lanes_before<T>(3 * pixels, at));
    };
    write(std::integral_constant<int, 0>{});
    write(std::integral_constant<int, 1>{});
    write(std::integral_constant<int, 2>{});
  }
}

template <class To, class From = To>
void copy_run(Run<To> to, Run<From> from, Index pixels, Index channels) {
  using T = Wide<To>;
  constexpr bool kSameType = std::is_same_v<To, From>;
  constexpr int kStep = kLanes<T>;
  if (channels == 1) to.channel_stride = from.channel_stride = 1;
  const bool to_planar = to.pixel_stride == 1 && from.channel_stride == 1;
  const bool from_planar = from.pixel_stride == 1 && to.channel_stride == 1;
  if (to.channel_stride == 1 && from.channel_stride == 1) {
    if (kSameType && to.pixel_stride == channels && from.pixel_stride == channels) {
      __builtin_memcpy(to.data, from.data, pixels * channels * sizeof(To));
      return;
    }
    for (Index pixel = 0; pixel < pixels; ++pixel) {
      for (Index c = 0; c < channels; c += kStep) {
        const int lanes = lanes_before<T>(channels, c);
        store_copy<From>(to.data + pixel * to.pixel_stride + c,
                         load_wide(from.data + pixel * from.pixel_stride + c, lanes), lanes);
      }
    }
  } else if (from_planar && channels == 3 && to.pixel_stride == 3) {
    interleave_three(to.data, from.data, from.channel_stride, pixels);
  } else if (to_planar || from_planar) {
    const Index to_pitch = to_planar ? to.channel_stride : to.pixel_stride;
    const Index from_pitch = to_planar ? from.pixel_stride : from.channel_stride;
    // Pixels innermost, so that only a vector's worth of planes is being streamed at a time.
    for (Index c = 0; c < channels; c += kStep) {
      for (Index pixel = 0; pixel < pixels; pixel += kStep) {
        To* target = to.data + pixel * to.pixel_stride + c * to.channel_stride;
        const From* source = from.data + pixel * from.pixel_stride + c * from.channel_stride;
        const int across = lanes_before<T>(pixels, pixel), deep = lanes_before<T>(channels, c);
        if (across == kStep && deep == kStep) {
          transpose_block<true>(target, to_pitch, source, from_pitch, kStep, kStep);
        } else {
          transpose_block<false>(target, to_pitch, source, from_pitch, to_planar ? across : deep,
                                 to_planar ? deep : across);
        }
      }
    }
  } else {
    for (Index c = 0; c < channels; ++c) {
      for (Index pixel = 0; pixel < pixels; ++pixel) {
        To* target = to.data + pixel * to.pixel_stride + c * to.channel_stride;
        const From* source = from.data + pixel * from.pixel_stride + c * from.channel_stride;
        if constexpr (kSameType) {
          *target = *source;
        } else {
          store_copy<From>(target, load_wide(source, 1), 1);
        }
      }
    }
  }
}

// Both have the size of `from`.
template <class To, class From>
void copy_image(const Image<To>& to, const Image<From>& from) {
  Index rows = from.size[kRow], run = from.size[kColumn];
  if (to.stride[kRow] == run * to.stride[kColumn] &&
      from.stride[kRow] == run * from.stride[kColumn]) {
    run *= rows;
    rows = 1;
  }
  for (Index image = 0; image < from.size[kBatch]; ++image) {
    for (Index row = 0; row < rows; ++row) {
      const auto run_of = [&](const auto& view) {
        return Run<std::remove_pointer_t<decltype(view.data)>>{
            view.data + image * view.stride[kBatch] + row * view.stride[kRow], view.stride[kColumn],
            view.stride[kChannel]};
      };
      copy_run(run_of(to), run_of(from), run, from.size[kChannel]);
    }
  }
}

template <class T>
FACEDET_INLINE Image<T> slice(Image<T> image, ImageDim dim, Index first, Index count,
                              Index step = 1) {
  image.data += first * image.stride[dim];
  image.size[dim] = count;
  image.stride[dim] *= step;
  return image;
}

// The same sizes and strides, over other memory.
template <class To, class From, int Rank>
FACEDET_INLINE View<To, Rank> with_data(const View<From, Rank>& view, To* data) {
  View<To, Rank> result{data, {}, {}};
  for (int dim = 0; dim < Rank; ++dim) {
    result.size[dim] = view.size[dim];
    result.stride[dim] = view.stride[dim];
  }
  return result;
}

// An image with adjacent channels and `pitch` elements from one pixel to the next.
template <class T>
FACEDET_INLINE Image<T> interleaved(T* data, Index images, Index channels, Index rows,
                                    Index columns, Index pitch) {
  return {
      data, {images, channels, rows, columns}, {rows * columns * pitch, 1, columns * pitch, pitch}};
}

}  // namespace facedet::FACEDET_ISA
