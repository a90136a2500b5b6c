// Products of unsigned and signed bytes, and bytes to and from floats.
#pragma once

#include "simd.h"

#ifdef __x86_64__
#include <cpuid.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#ifdef __linux__
#include <sys/auxv.h>
#endif
#endif

// Older assemblers lack AVX-VNNI.
#if defined(__AVX512F__) || (defined(__AVX2__) && (__GNUC__ >= 11 || __clang_major__ >= 12))
#define FACEDET_VNNI
#endif

namespace facedet::FACEDET_ISA {

#ifdef FACEDET_VNNI
// It came later than AVX2 and AVX-512, so a CPU may have either without it.
inline bool has_vnni() {
  unsigned eax, ebx, ecx, edx;
#ifdef __AVX512F__
  constexpr unsigned kAvx512Vnni = 1 << 11;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && ecx & kAvx512Vnni;
#else
  constexpr unsigned kAvxVnni = 1 << 4;
  return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && eax & kAvxVnni;
#endif
}
#endif

#ifdef __AVX2__
// The same four bytes in every 32-bit lane.
FACEDET_INLINE Vec<uint8_t> broadcast_four(const uint8_t* bytes) {
  int32_t word;
  __builtin_memcpy(&word, bytes, sizeof(word));
  return Vec<uint8_t>(splat(word));
}

// Adds four products to each lane. As assembly, it needs no build of its own with VNNI's flags.
FACEDET_INLINE void add_dot_products(Vec<int32_t>& sums, Vec<uint8_t> inputs, Vec<int8_t> weights) {
#ifdef __AVX512F__
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(inputs), "v"(weights));
#else
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(inputs), "x"(weights));
#endif
}

// vpmaddubsw: each lane is the sum of two neighbouring products, and saturates.
FACEDET_INLINE Vec<int16_t> multiply_pairs(Vec<uint8_t> inputs, Vec<int8_t> weights) {
#ifdef __AVX512F__
  return Vec<int16_t>(_mm512_maddubs_epi16(__m512i(inputs), __m512i(weights)));
#else
  return Vec<int16_t>(_mm256_maddubs_epi16(__m256i(inputs), __m256i(weights)));
#endif
}

FACEDET_INLINE Vec<int16_t> add_wrapping(Vec<int16_t> a, Vec<int16_t> b) {
  return Vec<int16_t>(Vec<uint16_t>(a) + Vec<uint16_t>(b));
}

FACEDET_INLINE Vec<int32_t> add_wrapping(Vec<int32_t> a, Vec<int32_t> b) {
  return Vec<int32_t>(Vec<uint32_t>(a) + Vec<uint32_t>(b));
}

// vpmaddwd: the same from 16 bits to 32.
FACEDET_INLINE Vec<int32_t> multiply_pairs(Vec<int16_t> sums, Vec<int16_t> factors) {
#ifdef __AVX512F__
  return Vec<int32_t>(_mm512_madd_epi16(__m512i(sums), __m512i(factors)));
#else
  return Vec<int32_t>(_mm256_madd_epi16(__m256i(sums), __m256i(factors)));
#endif
}

FACEDET_INLINE Vec<float> load_bytes(const uint8_t* from) {
#ifdef __AVX512F__
  const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
  return _mm512_maskz_cvtepi32_ps(-1, _mm512_maskz_cvtepu8_epi32(-1, bytes));
#else
  const __m128i bytes = _mm_loadl_epi64(reinterpret_cast<const __m128i*>(from));
  return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(bytes));
#endif
}

// Rounds to the nearest of 0 to 255.
template <int Vectors>
FACEDET_INLINE void store_bytes(uint8_t* to, const Vec<float> (&values)[Vectors]) {
#ifdef __AVX512F__
  const auto rounded = [&](int v) {
    return _mm512_maskz_cvtps_epi32(-1, values[min(v, Vectors - 1)]);
  };
  const __m512i low = _mm512_packs_epi32(rounded(0), rounded(1));
  const __m512i high = Vectors > 2 ? _mm512_packs_epi32(rounded(2), rounded(3)) : low;
  const IntVec<float> order{0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  const __m512i bytes =
      _mm512_maskz_permutexvar_epi32(-1, __m512i(order), _mm512_packus_epi16(low, high));
  if constexpr (Vectors == 3) return _mm512_mask_storeu_epi32(to, 0xfff, bytes);
#else
  const __m256i shorts =
      _mm256_packs_epi32(_mm256_cvtps_epi32(values[0]), _mm256_cvtps_epi32(values[Vectors - 1]));
  const IntVec<float> order{0, 4, 1, 5, 0, 0, 0, 0};
  const __m256i bytes =
      _mm256_permutevar8x32_epi32(_mm256_packus_epi16(shorts, shorts), __m256i(order));
#endif
  __builtin_memcpy(to, &bytes, Vectors * kLanes<float>);
}
#endif

#ifdef __aarch64__
// They came with Armv8.2, as an option.
inline bool has_dot_products() {
#if defined(__APPLE__)
  return true;
#elif defined(__linux__)
  return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#else
  return false;
#endif
}

// sdot: adds four products to each lane, of its own weights and one word of the inputs.
template <int Word>
FACEDET_INLINE void add_dot_products(Vec<int32_t>& sums, Vec<int8_t> inputs, Vec<int8_t> weights) {
  sums = vdotq_laneq_s32(sums, weights, inputs, Word);
}

FACEDET_INLINE Vec<float> load_bytes(const uint8_t* from) {
  uint32_t word;
  __builtin_memcpy(&word, from, sizeof(word));
  const uint16x8_t shorts = vmovl_u8(vreinterpret_u8_u32(vdup_n_u32(word)));
  return vcvtq_f32_u32(vmovl_u16(vget_low_u16(shorts)));
}

// Rounds to the nearest of 0 to 255.
template <int Vectors>
FACEDET_INLINE void store_bytes(uint8_t* to, const Vec<float> (&values)[Vectors]) {
  const auto rounded = [&](int v) { return vcvtnq_s32_f32(values[min(v, Vectors - 1)]); };
  const int16x8_t low = vqmovn_high_s32(vqmovn_s32(rounded(0)), rounded(1));
  const int16x8_t high = vqmovn_high_s32(vqmovn_s32(rounded(2)), rounded(3));
  const uint8x16_t bytes = vqmovun_high_s16(vqmovun_s16(low), high);
  __builtin_memcpy(to, &bytes, Vectors * kLanes<float>);
}
#endif

}  // namespace facedet::FACEDET_ISA
