#include "conv/gemm.h"

#include "conv/activation.h"

namespace facedet::FACEDET_ISA {
namespace {

// `Ragged` says that the last vector of a lanewise operand must not be read whole.
template <class T, Operand Kind, bool Ragged = false>
struct MicroKernel {
  static constexpr bool kLanewise = Kind == Operand::kLanes || Kind == Operand::kGroups;
  static constexpr int kChannelsPerVector = kLanes<T>, kShortTileRows = kLanewise ? 0 : 4;

  static constexpr int tile_rows(int vectors) {
    if (kVectorRegisters == 16 && Kind == Operand::kGroups && vectors > 1) return 4;
    if (kVectorRegisters == 32 && kLanewise) return vectors > 2 ? 5 : 9;
    return dense_tile_rows(vectors);
  }

  template <int Rows, int Vectors>
  __attribute__((noinline)) static void run(const GemmParams<T>& p, Index begin, Index end) {
    constexpr int kStep = kLanes<T>;
    const int last_lanes = p.width - (Vectors - 1) * kStep;
    const Index depth = Kind == Operand::kLanes || Kind == Operand::kAdjacent ? 1 : p.depth;
    const IntVec<T> first_members = (lane_numbers<T>() & -p.group_size) + p.first_member;
    const auto load_part = [&](const T* from, int v, bool ragged) __attribute__((always_inline)) {
      from += v * kStep;
      return ragged && v == Vectors - 1 ? load_first(from, last_lanes) : load(from);
    };

    // Spread over all the steps, so that memory is never idle. Narrow tiles have no load to spare.
    constexpr bool kPrefetches = Kind == Operand::kBroadcast && Vectors > 2;
    uintptr_t ahead = reinterpret_cast<uintptr_t>(p.next_b ? p.next_b : p.b);
    const Index ahead_step =
        p.next_b ? min<Index>(ceil_div(Vectors * kVectorBytes * Rows, p.rows), 64) : 0;

    for (Index first = begin; first < end; first += Rows) {
      Vec<T> sums[Rows][Vectors];
      FACEDET_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const Vec<T> bias = p.bias ? load_part(p.bias, v, true) : Vec<T>{};
        FACEDET_UNROLL
        for (int i = 0; i < Rows; ++i) sums[i][v] = bias;
      }

      const T* b = p.b;
      const T* const* pointers = Kind == Operand::kAdjacent ? p.a : p.a + first;
      const Index offset = Kind == Operand::kAdjacent ? p.a_offset + first : p.a_offset;
      for (Index left = p.segments; left > 0; --left, pointers += p.a_pitch) {
        const T* a[Rows];
        FACEDET_UNROLL
        for (int i = 0; i < Rows; ++i) {
          a[i] = Kind == Operand::kAdjacent ? pointers[0] + i : pointers[i];
        }
        if (Kind == Operand::kBroadcast && is_all_padding(a, p.padding)) {
          b += depth * Vectors * kStep;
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
              } else {
                sums[i][v] += a[i][k] * weights[v];
              }
            }
          }
          if constexpr (kPrefetches) {
            __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
            ahead += ahead_step;
          }
          b += Vectors * kStep;
          members += 1;
        } while (++k != offset + depth);
      }

      const Clamp<T> activate(p.activation);
      const bool accumulate = p.accumulate, plain = p.activation.kind == Activation::kNone;
      const Index c_offset = p.c_offset, addend_offset = p.addend_offset;
      T* const* rows = p.c + first;
      FACEDET_UNROLL
      for (int i = 0; i < Rows; ++i) {
        if (first + i >= end) break;
        T* c = rows[i] + c_offset;
        if (accumulate) {
          FACEDET_UNROLL
          for (int v = 0; v < Vectors; ++v) sums[i][v] += load_part(c + addend_offset, v, true);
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
};

template <class T, Operand Kind>
void multiply_lanewise(const GemmParams<T>& params) {
  if (params.width % kLanes<T>) return multiply_by_tiles<MicroKernel<T, Kind, true>>(params);
  multiply_by_tiles<MicroKernel<T, Kind>>(params);
}

}  // namespace

template <class T>
void gemm(const GemmParams<T>& params) {
  switch (params.operand) {
    case Operand::kBroadcast:
      multiply_by_tiles<MicroKernel<T, Operand::kBroadcast>>(params);
      break;
    case Operand::kLanes:
      multiply_lanewise<T, Operand::kLanes>(params);
      break;
    case Operand::kGroups:
      multiply_lanewise<T, Operand::kGroups>(params);
      break;
    case Operand::kAdjacent:
      multiply_by_tiles<MicroKernel<T, Operand::kAdjacent>>(params);
      break;
  }
  finish_activation(params.activation, params.c, params.rows, params.c_offset, params.width);
}

template void gemm(const GemmParams<float>&);
template void gemm(const GemmParams<double>&);

}  // namespace facedet::FACEDET_ISA
