// bfloat16 numbers to and from vectors of floats, and the processor's products of them.
#pragma once

#include "simd.h"

#ifdef __AVX512F__
#include <cpuid.h>
#endif

namespace facedet::FACEDET_ISA {

// What one lane of vdpbf16ps multiplies.
struct Bfloat16Pair {
  Bfloat16 first, second;
};

// What stands for a T in a vector's lane. A Bfloat16Pair travels as the bits of a float.
template <class T>
using Wide = std::conditional_t<std::is_floating_point_v<T>, T, float>;

// To the nearest bfloat16, ties to even, in the upper half of each lane. It keeps subnormals.
FACEDET_INLINE Vec<uint32_t> round_to_bfloat16(Vec<float> values) {
  const auto bits = Vec<uint32_t>(values);
  const Vec<uint32_t> rounded = bits + 0x7fff + (bits >> 16 & 1);
  return values == values ? rounded : splat<uint32_t>(0x7fc00000);
}

// As `load_first`, and exact.
template <class T>
FACEDET_INLINE Vec<Wide<T>> load_wide(const T* from, int count = kLanes<Wide<T>>) {
  constexpr int kStep = kLanes<Wide<T>>;
  [[maybe_unused]] const bool whole = __builtin_constant_p(count) && count == kStep;
  if constexpr (std::is_floating_point_v<T>) {
    return whole ? load(from) : load_first(from, count);
  } else if constexpr (std::is_same_v<T, Bfloat16Pair>) {
#ifdef __AVX512F__
    return _mm512_maskz_loadu_ps((1u << count) - 1, from);
#else
    Vec<float> pairs{};
    __builtin_memcpy(&pairs, from, count * sizeof(T));
    return pairs;
#endif
  } else {
#ifdef __AVX512F__
    const __m256i halves = whole ? _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from))
                                 : _mm256_maskz_loadu_epi16((1u << count) - 1, from);
    return Vec<float>(Vec<uint32_t>(_mm512_maskz_cvtepu16_epi32(-1, halves)) << 16);
#else
    Vec<uint16_t, kStep> halves{};
    if (count == kStep) {
      __builtin_memcpy(&halves, from, sizeof(halves));
    } else {
      FACEDET_UNROLL
      for (int lane = 0; lane < kStep - 1; ++lane) {
        if (lane < count) halves[lane] = from[lane].bits;
      }
    }
#ifdef __AVX2__
    return Vec<float>(Vec<uint32_t>(_mm256_cvtepu16_epi32(__m128i(halves))) << 16);
#else
    return Vec<float>(__builtin_convertvector(halves, Vec<uint32_t>) << 16);
#endif
#endif
  }
}

// As `store_first`, for values that a T holds exactly.
template <class T>
FACEDET_INLINE void store_exact(T* to, Vec<Wide<T>> values, int count = kLanes<Wide<T>>) {
  if constexpr (std::is_floating_point_v<T>) {
    store_first(to, values, count);
  } else if constexpr (std::is_same_v<T, Bfloat16Pair>) {
#ifdef __AVX512F__
    _mm512_mask_storeu_ps(to, (1u << count) - 1, values);
#else
    __builtin_memcpy(to, &values, count * sizeof(T));
#endif
  } else {
    constexpr int kStep = kLanes<float>;
    const auto halves = __builtin_convertvector(Vec<uint32_t>(values) >> 16, Vec<uint16_t, kStep>);
#ifdef __AVX512F__
    _mm256_mask_storeu_epi16(to, (1u << count) - 1, __m256i(halves));
#else
    if (count == kStep) return void(__builtin_memcpy(to, &halves, sizeof(halves)));
    FACEDET_UNROLL
    for (int lane = 0; lane < kStep - 1; ++lane) {
      if (lane < count) to[lane].bits = halves[lane];
    }
#endif
  }
}

template <class T>
FACEDET_INLINE void store_rounded(T* to, Vec<Wide<T>> values, int count = kLanes<Wide<T>>) {
  if constexpr (std::is_same_v<T, Bfloat16>) values = Vec<float>(round_to_bfloat16(values));
  store_exact(to, values, count);
}

// Two vectors of widened bfloat16 numbers as one of Bfloat16Pair.
FACEDET_INLINE Vec<float> pair_up(Vec<float> first, Vec<float> second) {
  return Vec<float>(Vec<uint32_t>(first) >> 16 | Vec<uint32_t>(second));
}

#ifdef __AVX512F__
// Processors with AMX have vdpbf16ps too, but run it slower than float32 multiply-adds.
inline bool has_fast_bfloat16_products() {
  static const bool kHasThem = [] {
    constexpr unsigned kAvx512Bf16 = 1 << 5, kAmxBf16 = 1 << 22;
    unsigned eax, ebx, ecx, edx;
    if (!__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) || edx & kAmxBf16) return false;
    return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && eax & kAvx512Bf16;
  }();
  return kHasThem;
}

// The two numbers at `from` in every lane.
template <class T>
FACEDET_INLINE Vec<float> broadcast_pair(const T* from) {
  uint32_t word;
  __builtin_memcpy(&word, from, sizeof(word));
  return Vec<float>(splat(word));
}

// Adds two products to each lane. Subnormal operands and sums count as zero.
// As assembly, these need no build of their own with AVX512-BF16's flags.
FACEDET_INLINE void add_pair_products(Vec<float>& sums, Vec<float> pairs, Vec<float> other_pairs) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(pairs), "v"(other_pairs));
}

// As `store_rounded`, but subnormals become zero.
FACEDET_INLINE void store_rounded_flushing(Bfloat16* to, Vec<float> values, int count) {
  __m256i halves;
  asm("vcvtneps2bf16 %1, %0" : "=v"(halves) : "v"(values));
  _mm256_mask_storeu_epi16(to, (1u << count) - 1, halves);
}
#else
constexpr bool has_fast_bfloat16_products() { return false; }
#endif

}  // namespace facedet::FACEDET_ISA
