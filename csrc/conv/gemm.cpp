#include "conv/gemm.h"

#include "conv/activation.h"

namespace facedet::FACEDET_ISA {
namespace {

// As many as the vector registers hold, while the row pointers still fit the general ones.
constexpr int rows_per_block(Operand operand, int vectors) {
  if (operand == Operand::kShortSums) return 8;  // their sums wait in memory
  if (kVectorRegisters == 16) return vectors == 1 ? 8 : operand == Operand::kGroups ? 4 : 6;
  if (operand == Operand::kLanes || operand == Operand::kGroups) return vectors > 2 ? 5 : 9;
  return vectors == 4 ? 6 : vectors == 3 ? 8 : 10;
}

#ifdef __AVX2__
// The epilogue of a product of bytes, where c_offset counts channels.
template <int Rows, int Vectors>
FACEDET_INLINE void requantize(const Product<float>& p, Vec<float> (&sums)[Rows][Vectors],
                               Index first, Index end) {
  constexpr int kStep = kLanes<float>;
  const Quantization& quantization = *p.quantization;
  const Index channel = p.c_offset;
  const int last_lanes = p.width - (Vectors - 1) * kStep;
  FACEDET_UNROLL
  for (int v = 0; v < Vectors; ++v) {
    const int lanes = v == Vectors - 1 ? last_lanes : kStep;
    const Vec<float> scale = load_first(quantization.scale + channel + v * kStep, lanes);
    const Vec<float> bias = load_first(p.bias + v * kStep, lanes);
    FACEDET_UNROLL
    for (int i = 0; i < Rows; ++i) {
      sums[i][v] = __builtin_convertvector(IntVec<float>(sums[i][v]), Vec<float>) * scale + bias;
    }
  }
  const float* const* shortcuts = p.shortcut;
  const float* shortcut_scale = quantization.shortcut_scale;
  const bool to_floats = quantization.to_floats;
  float* const* rows = p.c + first;
  FACEDET_UNROLL
  for (int i = 0; i < Rows; ++i) {
    if (first + i >= end) break;
    if (shortcuts) {
      const uint8_t* bytes = reinterpret_cast<const uint8_t*>(shortcuts[first + i]) + channel;
      FACEDET_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        sums[i][v] += load_bytes(bytes + v * kStep) * load(shortcut_scale + channel + v * kStep);
      }
    }
    if (Vectors == 1 && to_floats) {
      store_first(rows[i] + channel, sums[i][0], last_lanes);
    } else {
      store_bytes(reinterpret_cast<uint8_t*>(rows[i]) + channel, sums[i]);
    }
  }
}
#endif

// `Ragged` says that the last vector of a lanewise operand must not be read whole.
template <class T, Operand Kind, int Rows, int Vectors, bool Ragged>
__attribute__((noinline)) void multiply_rows(const Product<T>& p, Index begin, Index end) {
  constexpr int kStep = kLanes<T>;
  constexpr bool kQuantized = Kind == Operand::kBytes || Kind == Operand::kShortSums;
  const int last_lanes = p.width - (Vectors - 1) * kStep;
  const Index depth = Kind == Operand::kLanes || Kind == Operand::kAdjacent ? 1 : p.depth;
  const float* all_factors =
      Kind == Operand::kShortSums ? p.quantization->factors.data + p.c_offset : nullptr;
  const Index factor_pitch = all_factors ? p.quantization->factors.stride[0] : 0;
  const IntVec<T> first_members = (lane_numbers<T>() & -p.group_size) + p.first_member;
  const auto load_part = [&](const T* from, int v, bool ragged) __attribute__((always_inline)) {
    from += v * kStep;
    return ragged && v == Vectors - 1 ? load_first(from, last_lanes) : load(from);
  };

  for (Index first = begin; first < end; first += Rows) {
    Vec<T> sums[Rows][Vectors];
    FACEDET_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      const Vec<T> bias = !kQuantized && p.bias ? load_part(p.bias, v, true) : Vec<T>{};
      FACEDET_UNROLL
      for (int i = 0; i < Rows; ++i) sums[i][v] = bias;
    }

    const T* b = p.b;
    const T* const* table = Kind == Operand::kAdjacent ? p.a : p.a + first;
    const Index offset = Kind == Operand::kAdjacent ? p.a_offset + first : p.a_offset;
    for (Index left = p.segments; left > 0; --left, table += p.a_pitch) {
      const T* a[Rows];
      FACEDET_UNROLL
      for (int i = 0; i < Rows; ++i) a[i] = Kind == Operand::kAdjacent ? table[0] + i : table[i];
      if ((Kind == Operand::kBroadcast || kQuantized) && a[0] == p.padding) {
        bool all_padding = true;
        FACEDET_UNROLL
        for (int i = 1; i < Rows; ++i) all_padding &= a[i] == a[0];
        if (all_padding) {
          b += depth * Vectors * kStep;
          continue;
        }
      }
      if constexpr (Kind == Operand::kShortSums) {
        for (Index k = offset; k < offset + depth; k += kShortSumSteps) {
          Vec<T> weights[kShortSumSteps][Vectors];
          Vec<T> factors[Vectors];
          const Index run = size_t(b - p.b) / (kShortSumSteps * Vectors * kStep);
          FACEDET_UNROLL
          for (int v = 0; v < Vectors; ++v) {
            factors[v] = opaque(load(all_factors + run * factor_pitch + v * kStep));
          }
          FACEDET_UNROLL
          for (int i = 0; i < kShortSumSteps * Vectors; ++i, b += kStep) {
            weights[i / Vectors][i % Vectors] = opaque(load(b));
          }
          FACEDET_UNROLL
          for (int i = 0; i < Rows; ++i) add_short_sums(sums[i], a[i] + k, weights, factors);
        }
        continue;
      }
      IntVec<T> members = first_members;
      Index k = offset;
      do {
        Vec<T> weights[Vectors];
        FACEDET_UNROLL
        for (int v = 0; v < Vectors; ++v) weights[v] = load(b + v * kStep);
        FACEDET_UNROLL
        for (int i = 0; i < Rows; ++i) {
          FACEDET_UNROLL
          for (int v = 0; v < Vectors; ++v) {
            if constexpr (Kind == Operand::kLanes) {
              sums[i][v] += load_part(a[i] + offset, v, Ragged) * weights[v];
            } else if constexpr (Kind == Operand::kGroups) {
              sums[i][v] +=
                  permute_in_halves<T>(load_part(a[i] + offset, v, Ragged), members) * weights[v];
            } else if constexpr (Kind == Operand::kBytes) {
              add_byte_dot(sums[i][v], a[i] + k, weights[v]);
            } else {
              sums[i][v] += a[i][k] * weights[v];
            }
          }
        }
        b += Vectors * kStep;
        members += 1;
      } while (++k != offset + depth);
    }

    if constexpr (kQuantized) {
      requantize(p, sums, first, end);
      continue;
    }
    const Clamp<T> activate(p.activation);
    const bool accumulate = p.accumulate, plain = p.activation == Activation::kNone;
    const Index c_offset = p.c_offset;
    T* const* rows = p.c + first;
    FACEDET_UNROLL
    for (int i = 0; i < Rows; ++i) {
      if (first + i >= end) break;
      T* c = rows[i] + c_offset;
      if (accumulate) {
        FACEDET_UNROLL
        for (int v = 0; v < Vectors; ++v) sums[i][v] += load_part(c, v, true);
      }
      if (!plain) {
        FACEDET_UNROLL
        for (int v = 0; v < Vectors; ++v) sums[i][v] = activate(sums[i][v]);
      }
      FACEDET_UNROLL
      for (int v = 0; v < Vectors - 1; ++v) store(c + v * kStep, sums[i][v]);
      store_first(c + (Vectors - 1) * kStep, sums[i][Vectors - 1], last_lanes);
    }
  }
}

template <class T, Operand Kind, int Vectors = kMaxPanelVectors>
void multiply_as(const Product<T>& p) {
  if constexpr (Vectors > 1) {
    if (p.width <= (Vectors - 1) * kLanes<T>) return multiply_as<T, Kind, Vectors - 1>(p);
  }
  constexpr int kRows = rows_per_block(Kind, Vectors), kTailRows = 4;
  if constexpr (Kind == Operand::kLanes || Kind == Operand::kGroups) {
    if (p.width % kLanes<T>) return multiply_rows<T, Kind, kRows, Vectors, true>(p, 0, p.rows);
    multiply_rows<T, Kind, kRows, Vectors, false>(p, 0, p.rows);
  } else {
    // One or two short blocks take the last rows, where that wastes less than a full block.
    Index tail = p.rows % kRows;
    if (tail > 0 && tail + kRows <= 2 * kTailRows && p.rows > kRows) {
      tail += kRows;
    } else if (tail > kTailRows) {
      tail = 0;
    }
    if (tail < p.rows) multiply_rows<T, Kind, kRows, Vectors, false>(p, 0, p.rows - tail);
    if (tail > 0) multiply_rows<T, Kind, kTailRows, Vectors, false>(p, p.rows - tail, p.rows);
  }
}

}  // namespace

template <class T>
void multiply(const Product<T>& product) {
  switch (product.operand) {
    case Operand::kBroadcast:
      multiply_as<T, Operand::kBroadcast>(product);
      break;
    case Operand::kLanes:
      multiply_as<T, Operand::kLanes>(product);
      break;
    case Operand::kGroups:
      multiply_as<T, Operand::kGroups>(product);
      break;
    case Operand::kAdjacent:
      multiply_as<T, Operand::kAdjacent>(product);
      break;
    case Operand::kBytes:
#ifdef FACEDET_VNNI
      if constexpr (std::is_same_v<T, float>) multiply_as<T, Operand::kBytes>(product);
#endif
      break;
    case Operand::kShortSums:
#ifdef FACEDET_SHORT_SUMS
      if constexpr (std::is_same_v<T, float>) multiply_as<T, Operand::kShortSums>(product);
#endif
      break;
  }
  finish_activation(product.activation, product.c, product.rows, product.c_offset, product.width);
}

template void multiply(const Product<float>&);
template void multiply(const Product<double>&);

}  // namespace facedet::FACEDET_ISA
