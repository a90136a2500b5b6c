#include "conv/gemm_int8.h"

#include "kernel_table.h"
#include "simd_int8.h"

namespace facedet::FACEDET_ISA {
namespace {

#ifdef __AVX2__
// VNNI: one instruction adds four products to each 32-bit sum.
class WideSums {
 public:
  static constexpr int kDepthStep = kBytesInWord;
  static constexpr int tile_rows(int vectors) { return dense_tile_rows(vectors); }

  explicit WideSums(const Int8GemmParams&) {}

  template <int Rows, int Vectors>
  FACEDET_INLINE void add(Vec<int32_t> (&sums)[Rows][Vectors], const uint8_t* const (&a)[Rows],
                          Index k, const int8_t* b) const {
    Vec<int8_t> weights[Vectors];
    FACEDET_UNROLL
    for (int v = 0; v < Vectors; ++v) weights[v] = load(b + v * kVectorBytes);
    FACEDET_UNROLL
    for (int i = 0; i < Rows; ++i) {
      const Vec<uint8_t> inputs = broadcast_four(a[i] + k);
      FACEDET_UNROLL
      for (int v = 0; v < Vectors; ++v) add_dot_products(sums[i][v], inputs, weights[v]);
    }
  }
};

// Without VNNI: a run of products is summed in 16 bits, and then widened by its factor.
class ShortSums {
 public:
  static constexpr int kDepthStep = kShortSumWords * kBytesInWord;
  static constexpr int tile_rows(int) { return 8; }  // the 32-bit sums wait in memory

  explicit ShortSums(const Int8GemmParams& p)
      : first_weights_(p.b),
        factors_(p.layer->factors.data + p.first_channel * p.layer->factors.stride[1]),
        run_pitch_(p.layer->factors.stride[0]) {}

  template <int Rows, int Vectors>
  FACEDET_INLINE void add(Vec<int32_t> (&sums)[Rows][Vectors], const uint8_t* const (&a)[Rows],
                          Index k, const int8_t* b) const {
    const Index run = size_t(b - first_weights_) / (kShortSumWords * Vectors * kVectorBytes);
    Vec<int16_t> factors[Vectors];
    Vec<int8_t> weights[kShortSumWords][Vectors];
    FACEDET_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      factors[v] = opaque(load(factors_ + run * run_pitch_ + v * kLanes<int16_t>));
    }
    FACEDET_UNROLL
    for (int word = 0; word < kShortSumWords; ++word) {
      FACEDET_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        weights[word][v] = opaque(load(b + (word * Vectors + v) * kVectorBytes));
      }
    }
    FACEDET_UNROLL
    for (int i = 0; i < Rows; ++i) {
      Vec<int16_t> short_sums[Vectors];
      FACEDET_UNROLL
      for (int word = 0; word < kShortSumWords; ++word) {
        const Vec<uint8_t> inputs = broadcast_four(a[i] + k + word * kBytesInWord);
        FACEDET_UNROLL
        for (int v = 0; v < Vectors; ++v) {
          const Vec<int16_t> pairs = multiply_pairs(inputs, weights[word][v]);
          short_sums[v] = opaque(word == 0 ? pairs : add_wrapping(short_sums[v], pairs));
        }
      }
      FACEDET_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        sums[i][v] = add_wrapping(sums[i][v], multiply_pairs(short_sums[v], factors[v]));
      }
    }
  }

 private:
  const int8_t* first_weights_;
  const int16_t* factors_;
  Index run_pitch_;
};
#endif

#ifdef __aarch64__
// As WideSums, on signed inputs. A row's inputs are loaded, and made signed, a vector at a time.
class SignedSums {
 public:
  static constexpr int kDepthStep = kVectorBytes;
  // A row holds its sums and its inputs in registers, beside a word's weights and the offset.
  static constexpr int tile_rows(int vectors) {
    return min((kVectorRegisters - vectors - 1) / (vectors + 1), 8);
  }

  explicit SignedSums(const Int8GemmParams&) {}

  template <int Rows, int Vectors>
  FACEDET_INLINE void add(Vec<int32_t> (&sums)[Rows][Vectors], const uint8_t* const (&a)[Rows],
                          Index k, const int8_t* b) const {
    Vec<int8_t> inputs[Rows];
    FACEDET_UNROLL
    for (int i = 0; i < Rows; ++i) inputs[i] = Vec<int8_t>(load(a[i] + k) - uint8_t{kInputOffset});
    add_words(sums, inputs, b);
  }

 private:
  template <int Word = 0, int Rows, int Vectors>
  static FACEDET_INLINE void add_words(Vec<int32_t> (&sums)[Rows][Vectors],
                                       const Vec<int8_t> (&inputs)[Rows], const int8_t* b) {
    FACEDET_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const Vec<int8_t> weights = load(b + (Word * Vectors + v) * kVectorBytes);
      FACEDET_UNROLL
      for (int i = 0; i < Rows; ++i) add_dot_products<Word>(sums[i][v], inputs[i], weights);
    }
    if constexpr (Word + 1 < kDepthStep / kBytesInWord) add_words<Word + 1>(sums, inputs, b);
  }
};
#endif

#if defined(__AVX2__) || defined(__aarch64__)
constexpr int kStep = kLanes<int32_t>;

template <int Rows, int Vectors>
FACEDET_INLINE void requantize(const Int8GemmParams& p, const Vec<int32_t> (&sums)[Rows][Vectors],
                               Index first, Index end) {
  const Index channel = p.first_channel;
  const int last_lanes = p.width - (Vectors - 1) * kStep;
  Vec<float> values[Rows][Vectors];
  FACEDET_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    const int lanes = v == Vectors - 1 ? last_lanes : kStep;
    const Vec<float> scale = load_first(p.layer->scale + channel + v * kStep, lanes);
    const Vec<float> bias = load_first(p.bias + channel + v * kStep, lanes);
    FACEDET_UNROLL
    for (int i = 0; i < Rows; ++i) {
      values[i][v] = __builtin_convertvector(sums[i][v], Vec<float>) * scale + bias;
    }
  }
  // Copied, because a store of bytes could change any of them for all that the compiler knows.
  const uint8_t* const* residual = p.residual;
  const float* residual_scale = p.layer->residual_scale;
  uint8_t* const* byte_results = p.byte_results;
  float* const* float_results = p.float_results;
  FACEDET_UNROLL
  for (int i = 0; i < Rows; ++i) {
    if (first + i >= end) break;
    if (residual) {
      FACEDET_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const Index at = channel + v * kStep;
        values[i][v] += load_bytes(residual[first + i] + at) * load(residual_scale + at);
      }
    }
    if (byte_results) {
      store_bytes(byte_results[first + i] + channel, values[i]);
      continue;
    }
    float* to = float_results[first + i] + channel;
    FACEDET_UNROLL
    for (int v = 0; v < Vectors - 1; ++v) store(to + v * kStep, values[i][v]);
    store_first(to + (Vectors - 1) * kStep, values[i][Vectors - 1], last_lanes);
  }
}

template <class Sums>
struct MicroKernel {
  static constexpr int kChannelsPerVector = kStep, kShortTileRows = 4;
  static constexpr int tile_rows(int vectors) { return Sums::tile_rows(vectors); }

  template <int Rows, int Vectors>
  __attribute__((noinline)) static void run(const Int8GemmParams& p, Index begin, Index end) {
    constexpr int kChannels = Vectors * kStep;
    const Sums products(p);
    const Index depth = p.depth;
    for (Index first = begin; first < end; first += Rows) {
      Vec<int32_t> sums[Rows][Vectors];
      FACEDET_UNROLL
      for (int i = 0; i < Rows * Vectors; ++i) {
        const int v = i % Vectors;
        sums[i / Vectors][v] = kInputOffset ? load(p.first_sums + v * kStep) : Vec<int32_t>{};
      }
      const int8_t* b = p.b;
      const uint8_t* const* pointers = p.a + first;
      for (Index left = p.segments; left > 0; --left, pointers += p.a_pitch) {
        const uint8_t* a[Rows];
        FACEDET_UNROLL
        for (int i = 0; i < Rows; ++i) a[i] = pointers[i];
        if (kInputOffset == 0 && is_all_padding(a, p.padding)) {
          b += depth * kChannels;
          continue;
        }
        Index k = 0;
        do {
          products.add(sums, a, k, b);
          b += Sums::kDepthStep * kChannels;
        } while ((k += Sums::kDepthStep) != depth);
      }
      requantize(p, sums, first, end);
    }
  }
};
#endif

}  // namespace

bool sums_bytes_in([[maybe_unused]] int bits) {
#ifdef FACEDET_VNNI
  if (bits == 32) return has_vnni();
#endif
#ifdef __AVX2__
  if (bits == 16) return true;
#endif
#ifdef __aarch64__
  if (bits == 32) return has_dot_products();
#endif
  return false;
}

void gemm_int8([[maybe_unused]] const Int8GemmParams& params, [[maybe_unused]] int sum_bits) {
#ifdef FACEDET_VNNI
  if (sum_bits == 32) multiply_by_tiles<MicroKernel<WideSums>>(params);
#endif
#ifdef __AVX2__
  if (sum_bits == 16) multiply_by_tiles<MicroKernel<ShortSums>>(params);
#endif
#ifdef __aarch64__
  multiply_by_tiles<MicroKernel<SignedSums>>(params);
#endif
}

}  // namespace facedet::FACEDET_ISA
