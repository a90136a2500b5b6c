// Sums over all tiles. Threads that share a panel each sum their own tiles, in a fixed order.
#pragma once

#include "conv/tiling.h"
#include "scratch.h"
#include "threads.h"

namespace facedet::FACEDET_ISA {

template <class T>
class Partials {
 public:
  Partials(Scratch& scratch, const Tiling& tiling, int threads, Index size)
      : tiling_(tiling),
        threads_(threads),
        sharers_(clamp<Index>(threads / tiling.panel_parts, 1, tiling.tiles())),
        size_(size),
        data_(size ? scratch.take<T>(sharers_ * size) : nullptr) {}

  // Calls add(tile, panels, sums, whether they already hold something). A size of 0 gives no sums.
  template <class Add>
  void add_tiles(Add add) const {
    parallel_tasks(threads_, sharers_ * tiling_.panel_parts, [&](Index job) {
      const Range tiles = part_of(tiling_.tiles(), sharers_, job % sharers_);
      T* sums = data_ + job % sharers_ * size_;
      for (Index i = 0; i < tiles.count; ++i) {
        const Index task = job / sharers_ * tiling_.tiles() + tiles.first + i;
        add(tiling_.tile_of(task), tiling_.panels_of(task), sums, i > 0);
      }
    });
  }

  // Adds up the threads' sums from `first`. Call it once for each part.
  T* total(Index first, Index count) const {
    T* sums = data_ + first;
    for (Index sharer = 1; sharer < sharers_; ++sharer) {
      const T* partial = sums + sharer * size_;
      for (Index i = 0; i < count; ++i) sums[i] += partial[i];
    }
    return sums;
  }

 private:
  const Tiling& tiling_;
  int threads_;
  Index sharers_, size_;
  T* data_;
};

}  // namespace facedet::FACEDET_ISA
