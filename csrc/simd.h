// Vectors of the instruction set being compiled. Every intrinsic is here or in a simd_*.h.
// Kernels call no STL function on built-in types: the linker would keep one copy for all sets.
#pragma once

#include <type_traits>
#include <utility>

#include "problems.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#define FACEDET_UNROLL _Pragma("GCC unroll 40")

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

template <class T>
FACEDET_INLINE Vec<T> magnitude(Vec<T> value) {
  constexpr auto kAllButSign = SameSizeInt<T>(~std::make_unsigned_t<SameSizeInt<T>>{} >> 1);
  return Vec<T>(IntVec<T>(value) & kAllButSign);
}

template <int Block>
struct SwapNeighbours {
  static constexpr int source(int lane, int) { return lane ^ Block; }
};

// Folds all the lanes into one value with `combine`, which takes two vectors.
template <class T, int Block = kLanes<T> / 2, class Combine>
FACEDET_INLINE T reduce_lanes(Vec<T> value, Combine combine) {
  value = combine(value, shuffle<T, SwapNeighbours<Block>>(value, value));
  if constexpr (Block == 1) {
    return value[0];
  } else {
    return reduce_lanes<T, Block / 2>(value, combine);
  }
}

// Lane i of the result is reduce_lanes(rows[i]), at a fraction of the cost. It overwrites `rows`.
template <class T, int Block = kLanes<T> / 2, class Combine>
FACEDET_INLINE Vec<T> reduce_rows(Vec<T>* rows, Combine combine) {
  FACEDET_UNROLL
  for (int row = 0; row < Block; ++row) {
    const Vec<T> a = rows[row], b = rows[row + Block];
    rows[row] = combine(shuffle<T, SwapBlocks<Block, false>>(a, b),
                        shuffle<T, SwapBlocks<Block, true>>(a, b));
  }
  if constexpr (Block == 1) {
    return rows[0];
  } else {
    return reduce_rows<T, Block / 2>(rows, combine);
  }
}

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
