// Cuts a matrix product into tiles that fit the registers, for the micro-kernels of any data type.
// The left operand is an indirection buffer, so the im2col matrix is indexed and never built.
#pragma once

#include "simd.h"

namespace facedet::FACEDET_ISA {

constexpr int kMaxPanelVectors = kVectorRegisters / 8;
// An indirection buffer has this many valid pointers beyond its last row.
constexpr int kSpareRows = 12;

// As many rows as the vector registers hold, while their pointers still fit the general ones.
constexpr int dense_tile_rows(int vectors) {
  if (kVectorRegisters == 16) return vectors == 1 ? 8 : 6;
  return vectors == 4 ? 6 : vectors == 3 ? 8 : 10;
}

// A segment whose rows are all padding adds nothing.
template <class T, int Rows>
FACEDET_INLINE bool is_all_padding(const T* const (&rows)[Rows], const T* padding) {
  if (rows[0] != padding) return false;
  bool all = true;
  FACEDET_UNROLL
  for (int i = 1; i < Rows; ++i) all &= rows[i] == rows[0];
  return all;
}

// A MicroKernel has
//   kChannelsPerVector;
//   tile_rows(vectors), the height of a full tile of that width;
//   kShortTileRows, the height of the tiles that take the last rows, or 0 to use a full one;
//   run<Rows, Vectors>(params, begin, end), which computes those rows a tile at a time.
template <class MicroKernel, int Vectors = kMaxPanelVectors, class Params>
void multiply_by_tiles(const Params& params) {
  if constexpr (Vectors > 1) {
    if (params.width <= (Vectors - 1) * MicroKernel::kChannelsPerVector) {
      return multiply_by_tiles<MicroKernel, Vectors - 1>(params);
    }
  }
  constexpr int kRows = MicroKernel::tile_rows(Vectors), kShortRows = MicroKernel::kShortTileRows;
  Index full_end = params.rows;
  if constexpr (kShortRows > 0) {
    // One or two short tiles, where they waste less than a full one.
    const Index left_over = params.rows % kRows;
    if (left_over > 0 && left_over + kRows <= 2 * kShortRows && params.rows > kRows) {
      full_end -= left_over + kRows;
    } else if (left_over <= kShortRows) {
      full_end -= left_over;
    }
  }
  if (full_end > 0) MicroKernel::template run<kRows, Vectors>(params, 0, full_end);
  if constexpr (kShortRows > 0) {
    if (full_end < params.rows) {
      MicroKernel::template run<kShortRows, Vectors>(params, full_end, params.rows);
    }
  }
}

}  // namespace facedet::FACEDET_ISA
