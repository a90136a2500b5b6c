// The NMS rule, for C++ and CUDA alike. V is float, double or a SIMD vector of them.
// Every operation must round once: build with -ffp-contract=off, or nvcc's --fmad=false.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define FACEDET_RULE __host__ __device__ __forceinline__
#else
#define FACEDET_RULE inline __attribute__((always_inline))
#endif

namespace facedet {
namespace {  // a private copy in each unit, so that instruction sets never mix at link time

template <class V>
struct Box {
  V x1, y1, x2, y2;
};

template <class V>
FACEDET_RULE V lesser(V a, V b) {
  return a < b ? a : b;
}

template <class V>
FACEDET_RULE V greater(V a, V b) {
  return a > b ? a : b;
}

template <class V>
FACEDET_RULE V area(const Box<V>& box) {
  return (box.x2 - box.x1) * (box.y2 - box.y1);
}

template <class V>
FACEDET_RULE V intersection(const Box<V>& a, const Box<V>& b, V zero = V{}) {
  const V width = lesser(a.x2, b.x2) - greater(a.x1, b.x1);
  const V height = lesser(a.y2, b.y2) - greater(a.y1, b.y1);
  return greater(width, zero) * greater(height, zero);
}

// `a` suppresses `b` when this exceeds round_down(iou_threshold). It is symmetric, and zero or NaN
// when either box is empty, inverted or not finite.
template <class V>
FACEDET_RULE V overlap(const Box<V>& a, const Box<V>& b) {
  const V shared = intersection(a, b);
  return shared / ((area(a) + area(b)) - shared);
}

// The denominator of intersection over the smaller box. It is NaN unless both areas are finite.
template <class T, class V>
FACEDET_RULE V smaller_area(V a, V b) {
  return lesser(a, b) + (a + b) * T{0};
}

template <class To, class From>
FACEDET_RULE To bits_as(From value) {
  static_assert(sizeof(To) == sizeof(From));
  To result;
  __builtin_memcpy(&result, &value, sizeof(To));
  return result;
}

// The largest T that is <= a non-negative threshold: comparing with it equals comparing in double.
template <class T>
FACEDET_RULE T round_down(double threshold) {
  const T nearest = static_cast<T>(threshold);
  if constexpr (sizeof(T) == sizeof(float)) {
    if (nearest > threshold) return bits_as<T>(bits_as<uint32_t>(nearest) - 1);
  }
  return nearest;
}

// Ascending keys visit scores in descending order, with NaN first and +0 equal to -0.
template <class Key, class T>
FACEDET_RULE Key visiting_key(T score) {
  constexpr Key kSign = Key{1} << (8 * sizeof(Key) - 1);
  const Key bits = bits_as<Key>(score + T{0});
  const Key key = bits & kSign ? bits : bits ^ (kSign - 1);
  return score == score ? key : 0;
}

}  // namespace
}  // namespace facedet
