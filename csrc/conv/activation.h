// The activations that a convolution fuses. Each lets NaN through, as torch's do.
#pragma once

#include "simd.h"

namespace facedet::FACEDET_ISA {

// e^x as 2^n * e^r with |r| <= ln(2) / 2, where a short Taylor series is exact to rounding.
template <class T>
FACEDET_INLINE Vec<T> exponential(Vec<T> x) {
  constexpr bool kSingle = sizeof(T) == 4;
  constexpr int kMantissaBits = kSingle ? 23 : 52, kBias = kSingle ? 127 : 1023;
  constexpr T kLimit = kSingle ? 88 : 709;
  constexpr T kRounder = T{1.5} * (Index{1} << kMantissaBits) + kBias;
  const Vec<T> bounded = clamp(x, splat(1 - kLimit), splat(kLimit));
  const Vec<T> biased = bounded * T{1.4426950408889634} + kRounder, n = biased - kRounder;
  const Vec<T> r = (bounded - n * T{0.693359375}) + n * T{2.1219444005469058e-4};
  Vec<T> series = splat<T>(1);
  FACEDET_UNROLL
  for (int term = kSingle ? 7 : 13; term > 0; --term) series = 1 + series * (r * (T{1} / term));
  using Bits = Vec<std::make_unsigned_t<SameSizeInt<T>>>;
  const Vec<T> result = series * Vec<T>(Bits(biased) << kMantissaBits);
  return x > kLimit ? splat(kInfinity<T>) : result;
}

// Activations that only clamp are applied in registers, and the others in a pass of their own.
template <class T>
struct Clamp {
  explicit Clamp(Activation activation)
      : low(splat<T>(activation == Activation::kRelu || activation == Activation::kRelu6
                         ? 0
                         : -kInfinity<T>)),
        high(splat<T>(activation == Activation::kRelu6 ? 6 : kInfinity<T>)) {}

  FACEDET_INLINE Vec<T> operator()(Vec<T> x) const { return clamp(x, low, high); }

  Vec<T> low, high;
};

// Applies an activation that Clamp does not, to rows[i][offset, offset + width).
template <class T>
void finish_activation(Activation activation, T* const* rows, Index count, Index offset,
                       int width) {
  const auto apply = [&](auto function) {
    for (Index row = 0; row < count; ++row) {
      for (int i = 0; i < width; i += kLanes<T>) {
        T* values = rows[row] + offset + i;
        const int lanes = lanes_before<T>(width, i);
        store_first(values, function(load_first(values, lanes)), lanes);
      }
    }
  };
  using V = Vec<T>;
  switch (activation) {
    case Activation::kLeakyRelu:
      return apply([](V x) { return x > 0 ? x : x * T{0.01}; });
    case Activation::kHardswish:
      return apply([](V x) { return x * clamp(x + 3, V{}, splat<T>(6)) * (T{1} / 6); });
    case Activation::kSilu:
      return apply([](V x) { return x / (1 + exponential<T>(-x)); });
    case Activation::kSigmoid:
      return apply([](V x) { return 1 / (1 + exponential<T>(-x)); });
    default:
      return;
  }
}

}  // namespace facedet::FACEDET_ISA
