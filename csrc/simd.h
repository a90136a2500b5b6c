// Vectors of the instruction set being compiled. Every intrinsic in the project is here.
// Kernels call no STL function on built-in types: the linker would keep one copy for all sets.
#pragma once

#include <type_traits>
#include <utility>

#include "problems.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>
#endif

#define FACEDET_UNROLL _Pragma("GCC unroll 36")

namespace facedet::FACEDET_ISA {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64, kVectorRegisters = 32;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32, kVectorRegisters = 16;
#elif defined(__aarch64__)
constexpr int kVectorBytes = 16, kVectorRegisters = 32;
#else
constexpr int kVectorBytes = 16, kVectorRegisters = 16;
#endif

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T, int Lanes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(Lanes * sizeof(T))));
  typedef T Unaligned __attribute__((vector_size(Lanes * sizeof(T)), aligned(sizeof(T))));
};

template <class T, int Lanes = kLanes<T>>
using Vec = typename VectorOf<T, Lanes>::Type;

template <class T>
using SameSizeInt = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;

template <class T>
using IntVec = Vec<SameSizeInt<T>>;

template <class T>
constexpr T kInfinity = static_cast<T>(__builtin_inf());

template <class T>
FACEDET_INLINE constexpr T min(T a, T b) {
  return a < b ? a : b;
}

template <class T>
FACEDET_INLINE constexpr T max(T a, T b) {
  return a > b ? a : b;
}

// NaN stays NaN.
template <class T>
FACEDET_INLINE constexpr T clamp(T value, T low, T high) {
  return min(high, max(low, value));
}

FACEDET_INLINE constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }

FACEDET_INLINE constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

FACEDET_INLINE int bit_width(uint64_t value) { return value ? 64 - __builtin_clzll(value) : 0; }

template <class T, int Lanes = kLanes<T>>
FACEDET_INLINE Vec<T, Lanes> splat(T value) {
  return value - Vec<T, Lanes>{};  // unlike adding zero, this keeps -0 and so compiles to nothing
}

// Holds a value in a register. Otherwise GCC may load it again for each use, or make a maximum with
// a known constant into a compare and a blend.
template <class V>
FACEDET_INLINE V opaque(V value) {
#ifdef __x86_64__
  asm("" : "+v"(value));
#endif
  return value;
}

template <class T, int Lanes = kLanes<T>>
FACEDET_INLINE Vec<T, Lanes> load(const T* from) {
  return *reinterpret_cast<const typename VectorOf<T, Lanes>::Unaligned*>(from);
}

template <class T, class V>
FACEDET_INLINE void store(T* to, V value) {
  *reinterpret_cast<typename VectorOf<T, sizeof(V) / sizeof(T)>::Unaligned*>(to) = value;
}

template <class T>
FACEDET_INLINE IntVec<T> lane_numbers() {
  IntVec<T> numbers{};
  FACEDET_UNROLL
  for (int lane = 0; lane < kLanes<T>; ++lane) numbers[lane] = lane;
  return numbers;
}

// Touches only the first `count` elements, 0 <= count <= lanes. The other lanes are zero.
template <class T>
FACEDET_INLINE Vec<T> load_first(const T* from, int count) {
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 4) return _mm512_maskz_loadu_ps((1u << count) - 1, from);
  if constexpr (sizeof(T) == 8) return _mm512_maskz_loadu_pd((1u << count) - 1, from);
#elif defined(__AVX2__)
  const auto mask = __m256i(lane_numbers<T>() < count);
  if constexpr (sizeof(T) == 4) return _mm256_maskload_ps(from, mask);
  if constexpr (sizeof(T) == 8) return _mm256_maskload_pd(from, mask);
#else
  if (count == kLanes<T>) return load(from);
  Vec<T> value{};
  FACEDET_UNROLL
  for (int lane = 0; lane < kLanes<T> - 1; ++lane) {
    if (lane < count) value[lane] = from[lane];
  }
  return value;
#endif
}

template <class T>
FACEDET_INLINE void store_first(T* to, Vec<T> value, int count) {
#if defined(__AVX512F__)
  if (__builtin_constant_p(count) && count == kLanes<T>) return store(to, value);
  if constexpr (sizeof(T) == 4) _mm512_mask_storeu_ps(to, (1u << count) - 1, value);
  if constexpr (sizeof(T) == 8) _mm512_mask_storeu_pd(to, (1u << count) - 1, value);
#else
  if (count == kLanes<T>) return store(to, value);
#if defined(__AVX2__)
  const auto mask = __m256i(lane_numbers<T>() < count);
  if constexpr (sizeof(T) == 4) _mm256_maskstore_ps(to, mask, value);
  if constexpr (sizeof(T) == 8) _mm256_maskstore_pd(to, mask, value);
#else
  FACEDET_UNROLL
  for (int lane = 0; lane < kLanes<T> - 1; ++lane) {
    if (lane < count) to[lane] = value[lane];
  }
#endif
#endif
}

// How many lanes of the vector at `position` lie before `end`.
template <class T>
FACEDET_INLINE int lanes_before(Index end, Index position) {
  return clamp<Index>(end - position, 0, kLanes<T>);
}

// Bit i is set where a[i] > b[i].
template <class T>
FACEDET_INLINE uint32_t greater_bits(Vec<T> a, Vec<T> b) {
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 4) return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ);
  if constexpr (sizeof(T) == 8) return _mm512_cmp_pd_mask(a, b, _CMP_GT_OQ);
#elif defined(__AVX2__)
  if constexpr (sizeof(T) == 4) return _mm256_movemask_ps(__m256(a > b));
  if constexpr (sizeof(T) == 8) return _mm256_movemask_pd(__m256d(a > b));
#elif defined(__x86_64__)
  if constexpr (sizeof(T) == 4) return _mm_movemask_ps(__m128(a > b));
  if constexpr (sizeof(T) == 8) return _mm_movemask_pd(__m128d(a > b));
#else
  const IntVec<T> weighted = (a > b) & (1 << lane_numbers<T>());
  uint32_t bits = 0;
  for (int lane = 0; lane < kLanes<T>; ++lane) bits += weighted[lane];
  return bits;
#endif
}

template <class T>
FACEDET_INLINE Vec<T> permute(Vec<T> value, IntVec<T> sources) {
#ifdef __clang__
  Vec<T> result;
  for (int lane = 0; lane < kLanes<T>; ++lane) result[lane] = value[sources[lane]];
  return result;
#else
  return __builtin_shuffle(value, sources);
#endif
}

// As `permute`, where no value leaves its half of the vector. AVX2 does that much faster.
template <class T>
FACEDET_INLINE Vec<T> permute_in_halves(Vec<T> value, IntVec<T> sources) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  if constexpr (sizeof(T) == 4) return _mm256_permutevar_ps(value, __m256i(sources));
#endif
  return permute<T>(value, sources);
}

template <class T, class Pattern, int... Lane>
FACEDET_INLINE Vec<T> shuffle(Vec<T> a, Vec<T> b, std::integer_sequence<int, Lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Pattern::source(Lane, kLanes<T>)...);
#else
  return __builtin_shuffle(a, b, IntVec<T>{Pattern::source(Lane, kLanes<T>)...});
#endif
}

// Lane i of the result is lane Pattern::source(i, lanes) of a followed by b.
template <class T, class Pattern>
FACEDET_INLINE Vec<T> shuffle(Vec<T> a, Vec<T> b) {
  return shuffle<T, Pattern>(a, b, std::make_integer_sequence<int, kLanes<T>>{});
}

template <int Block, bool Upper>
struct SwapBlocks {
  static constexpr int source(int lane, int lanes) {
    return (lane & Block ? lanes + lane - Block : lane) + (Upper ? Block : 0);
  }
};

template <class T, int Block = kLanes<T> / 2>
FACEDET_INLINE void transpose(Vec<T> (&rows)[kLanes<T>]) {
  FACEDET_UNROLL
  for (int row = 0; row < kLanes<T>; ++row) {
    if (row & Block) continue;
    const Vec<T> a = rows[row], b = rows[row | Block];
    rows[row] = shuffle<T, SwapBlocks<Block, false>>(a, b);
    rows[row | Block] = shuffle<T, SwapBlocks<Block, true>>(a, b);
  }
  if constexpr (Block > 1) transpose<T, Block / 2>(rows);
}

// Older assemblers lack AVX-VNNI.
#if defined(__AVX512F__) || (defined(__AVX2__) && (__GNUC__ >= 11 || __clang_major__ >= 12))
#define FACEDET_VNNI
#endif

// Whether products of bytes can be summed in that many bits: see Quantization.
inline bool sums_bytes_in(int bits) {
#ifdef FACEDET_VNNI
  // It came later than AVX2 and AVX-512, so a CPU may have either without it.
  unsigned a, b, c, d;
  if (bits == 32) {
    return kVectorBytes == 64 ? __get_cpuid_count(7, 0, &a, &b, &c, &d) && c >> 11 & 1
                              : __get_cpuid_count(7, 1, &a, &b, &c, &d) && a >> 4 & 1;
  }
#endif
  return bits == 16 && kVectorBytes == 32;
}

#ifdef __AVX2__
FACEDET_INLINE IntVec<float> repeat_word(const float* bytes) {
  int32_t word;
  __builtin_memcpy(&word, bytes, sizeof(word));
  return splat(word);
}

// Each lane is really an int32, to which this adds four products of bytes.
FACEDET_INLINE void add_byte_dot(Vec<float>& sums, const float* unsigned_bytes,
                                 Vec<float> signed_bytes) {
  const IntVec<float> repeated = repeat_word(unsigned_bytes);
#ifdef __AVX512F__
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(repeated), "v"(signed_bytes));
#else
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(repeated), "x"(signed_bytes));
#endif
}

#ifndef __AVX512F__
#define FACEDET_SHORT_SUMS

// As add_byte_dot for each of several steps, whose products are first summed in 16 bits and then
// multiplied by a 16-bit factor each.
template <int Steps, int Vectors>
FACEDET_INLINE void add_short_sums(Vec<float> (&sums)[Vectors], const float* unsigned_bytes,
                                   const Vec<float> (&signed_bytes)[Steps][Vectors],
                                   const Vec<float> (&factors)[Vectors]) {
  __m256i shorts[Vectors];
  FACEDET_UNROLL
  for (int step = 0; step < Steps; ++step) {
    const auto repeated = __m256i(repeat_word(unsigned_bytes + step));
    FACEDET_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const __m256i pairs = _mm256_maddubs_epi16(repeated, __m256i(signed_bytes[step][v]));
      shorts[v] = opaque(step == 0 ? pairs : _mm256_add_epi16(shorts[v], pairs));
    }
  }
  FACEDET_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    const __m256i words = _mm256_madd_epi16(shorts[v], __m256i(factors[v]));
    sums[v] = Vec<float>(_mm256_add_epi32(__m256i(sums[v]), words));
  }
}
#endif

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

// Reads a whole vector. Lane i gets the three bytes from 3 * i, maybe reversed, and a zero.
template <bool Reversed>
FACEDET_INLINE Vec<uint32_t> load_triples(const uint8_t* from) {
#ifdef __AVX2__
  const IntVec<float> lanes = lane_numbers<float>();
  const Vec<float> quarters =
      permute<float>(Vec<float>(load(from)), (lanes >> 2) * 3 + (lanes & 3));
  const IntVec<float> order =
      (lanes & 3) * 0x030303 + (INT32_MIN | (Reversed ? 0x000102 : 0x020100));
#ifdef __AVX512F__
  return Vec<uint32_t>(_mm512_shuffle_epi8(__m512i(quarters), __m512i(order)));
#else
  return Vec<uint32_t>(_mm256_shuffle_epi8(__m256i(quarters), __m256i(order)));
#endif
#else
  Vec<uint32_t> words{};
  for (int lane = 0; lane < kLanes<uint32_t>; ++lane) {
    uint32_t word;
    __builtin_memcpy(&word, from + 3 * lane, sizeof(word));
    words[lane] = Reversed ? __builtin_bswap32(word) >> 8 : word & 0xffffff;
  }
  return words;
#endif
}

}  // namespace facedet::FACEDET_ISA
