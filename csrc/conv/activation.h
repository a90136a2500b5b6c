// The activations that a convolution fuses. Each lets NaN through, as torch's do.
#pragma once

#include "simd.h"

namespace facedet::FACEDET_ISA {

template <class T>
FACEDET_INLINE constexpr T reciprocal_factorial(int n) {
  double factorial = 1;
  FACEDET_UNROLL
  for (int i = 2; i <= n; ++i) factorial *= i;
  return 1 / factorial;
}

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
  constexpr int kTerms = kSingle ? 7 : 13;
  Vec<T> series = splat(reciprocal_factorial<T>(kTerms));
  FACEDET_UNROLL
  for (int term = kTerms - 1; term >= 0; --term)
    series = series * r + reciprocal_factorial<T>(term);
  using Bits = Vec<std::make_unsigned_t<SameSizeInt<T>>>;
  const Vec<T> result = series * Vec<T>(Bits(biased) << kMantissaBits);
  return x > kLimit ? splat(kInfinity<T>) : result;
}

// The normal distribution's share below x, to 1e-7: Abramowitz and Stegun's formula 7.1.26.
template <class T>
FACEDET_INLINE Vec<T> normal_cdf(Vec<T> x) {
  const Vec<T> z = magnitude<T>(x) * T{0.7071067811865476}, t = 1 / (1 + T{0.3275911} * z);
  Vec<T> series = T{1.061405429} * t - T{1.453152027};
  series = ((series * t + T{1.421413741}) * t - T{0.284496736}) * t + T{0.254829592};
  // Cut off before it becomes subnormal, which is slow.
  const Vec<T> tail =
      z > 9 ? Vec<T>{} : T{0.5} * t * series * exponential<T>(-min(splat<T>(81), z * z));
  return x < 0 ? tail : 1 - tail;
}

// Activations that only clamp are applied in registers, and the others in a pass of their own.
template <class T>
struct Clamp {
  explicit Clamp(Activation activation)
      : low(splat<T>(activation.kind == Activation::kRelu || activation.kind == Activation::kRelu6
                         ? 0
                         : -kInfinity<T>)),
        high(splat<T>(activation.kind == Activation::kRelu6 ? 6 : kInfinity<T>)) {}

  FACEDET_INLINE Vec<T> operator()(Vec<T> x) const { return clamp(x, low, high); }

  Vec<T> low, high;
};

// Calls body(function), with a function from a vector to its activation.
template <class T, class Body>
FACEDET_INLINE void with_activation(Activation activation, Body body) {
  using V = Vec<T>;
  switch (activation.kind) {
    case Activation::kLeakyRelu:
      return body([slope = T(activation.slope)](V x) { return x > 0 ? x : x * slope; });
    case Activation::kHardswish:
      return body([](V x) { return x * clamp(x + 3, V{}, splat<T>(6)) * (T{1} / 6); });
    case Activation::kSilu:
      return body([](V x) { return x / (1 + exponential<T>(-x)); });
    case Activation::kSigmoid:
      return body([](V x) { return 1 / (1 + exponential<T>(-x)); });
    case Activation::kHardsigmoid:
      return body([](V x) { return clamp(x + 3, V{}, splat<T>(6)) * (T{1} / 6); });
    case Activation::kGelu:
      return body([](V x) { return x * normal_cdf<T>(x); });
    default:
      return body(Clamp<T>(activation));
  }
}

// Applies an activation that Clamp does not, to rows[i][offset, offset + width).
template <class T>
void finish_activation(Activation activation, T* const* rows, Index count, Index offset,
                       int width) {
  if (activation.kind <= Activation::kRelu6) return;
  with_activation<T>(activation, [&](auto function) {
    const int whole = width - width % kLanes<T>;
    for (Index row = 0; row < count; ++row) {
      T* values = rows[row] + offset;
      for (int i = 0; i < whole; i += kLanes<T>) store(values + i, function(load(values + i)));
      if (whole == width) continue;
      store_first(values + whole, function(load_first(values + whole, width - whole)),
                  width - whole);
    }
  });
}

// From each element of `output` to that of `residual`.
template <class T>
FACEDET_INLINE Index residual_offset(const ConvProblem<T>& problem) {
  const Index bytes = reinterpret_cast<intptr_t>(problem.residual) -
                      reinterpret_cast<intptr_t>(problem.output.data);
  return bytes / Index{sizeof(T)};
}

}  // namespace facedet::FACEDET_ISA
