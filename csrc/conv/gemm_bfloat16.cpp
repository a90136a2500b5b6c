#include "conv/gemm_bfloat16.h"

#include "conv/activation.h"

namespace facedet::FACEDET_ISA {
namespace {

#ifdef __AVX512F__
constexpr int kStep = kLanes<float>;

template <class T, int Rows, int Vectors>
FACEDET_INLINE void store_tile(const Bfloat16GemmParams<T>& p, Vec<float> (&sums)[Rows][Vectors],
                               Index first, Index end) {
  // Copied, because a vector's store could change any of them for all that the compiler knows.
  const Bfloat16GemmParams<T> params = p;
  const Clamp<float> activate(params.activation);
  FACEDET_UNROLL
  for (int i = 0; i < Rows; ++i) {
    if (first + i >= end) break;
    if (params.accumulate) {
      FACEDET_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[i][v] += load(params.c[first + i] + v * kStep);
    }
    if (params.activation.kind != Activation::kNone) {
      FACEDET_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[i][v] = activate(sums[i][v]);
    }
    if (params.rounded) {
      Bfloat16* to = params.rounded[first + i] + params.rounded_offset;
      FACEDET_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const int lanes = v < Vectors - 1 ? kStep : params.width - v * kStep;
        store_rounded_flushing(to + v * kStep, sums[i][v], lanes);
      }
    } else {
      float* to = params.c[first + i];
      FACEDET_UNROLL
      for (int v = 0; v < Vectors; ++v) store(to + v * kStep, sums[i][v]);
    }
  }
}

template <class T>
struct MicroKernel {
  static constexpr bool kRowsAreAdjacent = std::is_same_v<T, Bfloat16Pair>;
  static constexpr int kChannelsPerVector = kStep, kShortTileRows = 4;
  static constexpr int tile_rows(int vectors) { return dense_tile_rows(vectors); }

  template <int Rows, int Vectors>
  __attribute__((noinline)) static void run(const Bfloat16GemmParams<T>& p, Index begin,
                                            Index end) {
    const Index depth = kRowsAreAdjacent ? 1 : p.depth;
    for (Index first = begin; first < end; first += Rows) {
      Vec<float> sums[Rows][Vectors];
      FACEDET_UNROLL
      for (int i = 0; i < Rows * Vectors; ++i) {
        sums[i / Vectors][i % Vectors] = p.bias ? load(p.bias + i % Vectors * kStep) : Vec<float>{};
      }
      const Bfloat16Pair* b = p.b;
      const T* const* pointers = kRowsAreAdjacent ? p.a : p.a + first;
      const Index offset = kRowsAreAdjacent ? p.a_offset + first : p.a_offset;
      for (Index left = p.segments; left > 0; --left, pointers += p.a_pitch) {
        const T* a[Rows];
        FACEDET_UNROLL
        for (int i = 0; i < Rows; ++i) a[i] = kRowsAreAdjacent ? pointers[0] + i : pointers[i];
        if (!kRowsAreAdjacent && is_all_padding(a, p.padding)) {
          b += depth * Vectors * kStep;
          continue;
        }
        Index k = offset;
        do {
          add_step(sums, a, k, b);
          b += Vectors * kStep;
        } while ((k += 2) != offset + 2 * depth);
      }
      store_tile(p, sums, first, end);
    }
  }

  template <int Rows, int Vectors>
  static FACEDET_INLINE void add_step(Vec<float> (&sums)[Rows][Vectors], const T* const (&a)[Rows],
                                      Index k, const Bfloat16Pair* b) {
    Vec<float> weights[Vectors];
    FACEDET_UNROLL
    for (int v = 0; v < Vectors; ++v) weights[v] = load_wide(b + v * kStep);
    FACEDET_UNROLL
    for (int i = 0; i < Rows; ++i) {
      const Vec<float> inputs = broadcast_pair(a[i] + k);
      FACEDET_UNROLL
      for (int v = 0; v < Vectors; ++v) add_pair_products(sums[i][v], inputs, weights[v]);
    }
  }
};
#endif

template <class T>
void multiply([[maybe_unused]] const Bfloat16GemmParams<T>& params) {
#ifdef __AVX512F__
  multiply_by_tiles<MicroKernel<T>>(params);
#endif
}

}  // namespace

void gemm(const Bfloat16GemmParams<Bfloat16>& params) { multiply(params); }
void gemm(const Bfloat16GemmParams<Bfloat16Pair>& params) { multiply(params); }

}  // namespace facedet::FACEDET_ISA
