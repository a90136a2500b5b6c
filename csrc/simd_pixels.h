// The operations on pixels that the vector extensions do not spell.
#pragma once

#include "simd.h"

namespace facedet::FACEDET_ISA {

// The upper half of each 32-bit product.
FACEDET_INLINE Vec<uint16_t> multiply_high(Vec<uint16_t> a, Vec<uint16_t> b) {
#if defined(__AVX512F__)
  return Vec<uint16_t>(_mm512_mulhi_epu16(__m512i(a), __m512i(b)));
#elif defined(__AVX2__)
  return Vec<uint16_t>(_mm256_mulhi_epu16(__m256i(a), __m256i(b)));
#elif defined(__x86_64__)
  return Vec<uint16_t>(_mm_mulhi_epu16(__m128i(a), __m128i(b)));
#else
  using Wide = Vec<uint32_t, kLanes<uint16_t> >;
  const Wide product = __builtin_convertvector(a, Wide) * __builtin_convertvector(b, Wide);
  return __builtin_convertvector(product >> 16, Vec<uint16_t>);
#endif
}

// Writes the three low bytes of each lane side by side, and may write up to a whole vector.
FACEDET_INLINE void store_triples(uint8_t* to, Vec<uint32_t> words) {
#ifdef __AVX2__
  const IntVec<float> lanes = lane_numbers<float>(), nth = lanes & 3;
  const IntVec<float> order = nth == 0 ? 0x04020100 : nth == 1 ? 0x09080605 : splat(0x0e0d0c0a);
#ifdef __AVX512F__
  const auto quarters = Vec<float>(_mm512_shuffle_epi8(__m512i(words), __m512i(order)));
#else
  const auto quarters = Vec<float>(_mm256_shuffle_epi8(__m256i(words), __m256i(order)));
#endif
  store(to, Vec<uint8_t>(permute<float>(quarters, (lanes + lanes / 3) % kLanes<float>)));
#else
  for (int lane = 0; lane < kLanes<uint32_t>; ++lane) {
    const uint32_t word = words[lane];
    __builtin_memcpy(to + 3 * lane, &word, sizeof(word));
  }
#endif
}

}  // namespace facedet::FACEDET_ISA
