// Converts plain arrays of boxes among dtypes and formats. `ops/formats.py` and
// `ops/rotated_formats.py` have the differentiable forms, which run on any device.
#pragma once

#include <array>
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

// As "xywhr".
template <class T>
std::array<T, 5> from_corners(const T* corners) {
  const T across_x = corners[2] - corners[0], across_y = corners[3] - corners[1];
  const T down_x = corners[4] - corners[2], down_y = corners[5] - corners[3];
  const T width = length_of(across_x, across_y), up = corners[1] - corners[3];
  // The angle to the nearer end of the x axis, from the tangent of its half.
  const T acute = width == 0 ? 0 : arctangent(up / (width + std::abs(across_x))) * T(360 / M_PI);
  const T degrees = std::copysign(T(180) * (std::signbit(across_x) && width > 0), up) +
                    std::copysign(T(1), across_x) * acute;
  const T* top_left = corners + 6 * (across_x * down_y < across_y * down_x);
  return {top_left[0], top_left[1], width, length_of(down_x, down_y), degrees};
}

// Between two different rotated formats.
template <class T>
void convert_rotated(T* to, const T* from, Index count, Format source, Format target) {
  for (Index i = 0; i < count; ++i, from += fields_of(source), to += fields_of(target)) {
    std::array<T, 5> box = source == Format::kCorners
                               ? from_corners(from)
                               : std::array<T, 5>{from[0], from[1], from[2], from[3], from[4]};
    auto& [x, y, width, height, degrees] = box;
    if (source != Format::kCorners || target != Format::kXywhr) {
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
        continue;
      }
    }
    std::copy_n(box.data(), 5, to);
  }
}

}  // namespace facedet
