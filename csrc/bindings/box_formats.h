// Converts plain arrays of boxes among dtypes and formats. `ops/formats.py` and
// `ops/rotated_formats.py` have the differentiable forms, which run on any device.
#pragma once

#include <algorithm>
#include <cmath>

#include "bindings/arrays.h"
#include "scratch.h"

namespace facedet {

// In the order of their names in Python.
enum class Format { kXyxy, kXywh, kCxcywh, kXywhr, kCxcywhr, kCorners };

constexpr Index fields_of(Format format) {
  return format == Format::kCorners ? 8 : format >= Format::kXywhr ? 5 : 4;
}

// Contiguous values of T: the array's own memory, or a copy in the scratch.
template <class T, class Given>
const T* values_as(Scratch& scratch, const View<Given, 3>& boxes) {
  const auto& [data, size, stride] = boxes;
  const Index count = size[0] * size[1] * size[2];
  if constexpr (std::is_same_v<T, Given>) {
    if (is_contiguous(boxes)) return data;
  }
  if constexpr (kIsHalf<Given>) {
    float* floats = scratch.take<float>(count);
    const int16_t* bits = values_as<int16_t>(scratch, bits_of(boxes));
    active_instruction_set().widen_half(floats, bits, count, kIsBfloat<Given>);
    return values_as<T>(scratch, View<float, 3>{floats, {1, 1, count}, {0, 0, 1}});
  } else {
    T* const values = scratch.take<T>(count);
    T* to = values;
    for (Index image = 0; image < size[0]; ++image) {
      for (Index box = 0; box < size[1]; ++box) {
        const Given* from = data + image * stride[0] + box * stride[1];
        for (Index field = 0; field < size[2]; ++field) *to++ = T(from[field * stride[2]]);
      }
    }
    return values;
  }
}

template <class T>
void convert_upright(T* to, const T* from, Index count, Format source, Format target) {
  for (Index i = 0; i < count; ++i, from += 4, to += 4) {
    for (int axis = 0; axis < 2; ++axis) {
      const T a = from[axis], b = from[axis + 2];
      const T low = source == Format::kCxcywh ? a - b / 2 : a;
      const T high = source == Format::kXyxy ? b : source == Format::kXywh ? a + b : a + b / 2;
      to[axis] = target == Format::kCxcywh ? (low + high) / 2 : low;
      to[axis + 2] = target == Format::kXyxy ? high : high - low;
    }
  }
}

// For |tangent| <= 1. The library's branches would take longer than all the rest of a conversion.
// This halves the angle, after which eight terms of the series reach float32's precision.
inline float arctangent(float tangent) {
  const float half = tangent / (1 + std::sqrt(1 + tangent * tangent));
  float sum = 0;
  for (int power = 15; power > 0; power -= 2) sum = 1.0f / power - half * half * sum;
  return 2 * half * sum;
}

inline double arctangent(double tangent) { return std::atan(tangent); }

template <class T>
T length_of(T x, T y) {
  return std::sqrt(double{x} * x + double{y} * y);
}

// To "xywhr". The roots and divisions have a loop of their own, which the compiler can vectorise.
template <class T>
void from_corners(T* to, const T* from, Index count) {
  constexpr Index kChunk = 64;
  for (; count > 0; count -= kChunk) {
    const Index size = std::min(count, kChunk);
    T across_x[kChunk], up[kChunk], down_x[kChunk], down_y[kChunk];
    for (Index i = 0; i < size; ++i, from += 8) {
      across_x[i] = from[2] - from[0], up[i] = from[1] - from[3];
      down_x[i] = from[4] - from[2], down_y[i] = from[5] - from[3];
      // If the corners run counter-clockwise, the box's own top left is the last of them.
      std::copy_n(from + 6 * (across_x[i] * down_y[i] < -up[i] * down_x[i]), 2, to + 5 * i);
    }
    T width[kChunk], height[kChunk], degrees[kChunk];
    for (Index i = 0; i < size; ++i) {
      width[i] = length_of(across_x[i], up[i]);
      height[i] = length_of(down_x[i], down_y[i]);
      // The angle to the nearer end of the x axis, from the tangent of its half.
      const T acute = arctangent(up[i] / (width[i] + std::abs(across_x[i]))) * T(360 / M_PI);
      const T side = std::copysign(T(1), across_x[i]);
      degrees[i] = std::copysign(90 * (1 - side), up[i]) + side * acute;
    }
    for (Index i = 0; i < size; ++i, to += 5) {
      to[2] = width[i], to[3] = height[i], to[4] = width[i] == 0 ? 0 : degrees[i];
    }
  }
}

// Between two different rotated formats.
template <class T>
void convert_rotated(T* to, const T* from, Index count, Format source, Format target) {
  if (source == Format::kCorners) {
    from_corners(to, from, count);
    if (target != Format::kXywhr) convert_rotated(to, to, count, Format::kXywhr, target);
    return;
  }
  for (Index i = 0; i < count; ++i, from += 5, to += fields_of(target)) {
    T x = from[0], y = from[1];
    const T width = from[2], height = from[3], degrees = from[4];
    const T angle = degrees * T(M_PI / 180), cos = std::cos(angle), sin = std::sin(angle);
    const T across_x = width * cos, across_y = -width * sin;
    const T down_x = height * sin, down_y = height * cos;
    if (source == Format::kCxcywhr || target == Format::kCxcywhr) {
      const T halfway = target == Format::kCxcywhr ? 0.5 : -0.5;
      x += (across_x + down_x) * halfway;
      y += (across_y + down_y) * halfway;
    }
    if (target == Format::kCorners) {
      const T x2 = x + across_x, y2 = y + across_y;
      const T corners[] = {x, y, x2, y2, x2 + down_x, y2 + down_y, x + down_x, y + down_y};
      std::copy_n(corners, 8, to);
    } else {
      const T box[] = {x, y, width, height, degrees};
      std::copy_n(box, 5, to);
    }
  }
}

}  // namespace facedet
