// Serves a panel's weights in the form that the GEMM reads, a block of input channels at a time.
#pragma once

#include "conv/tiling.h"
#include "scratch.h"
#include "threads.h"

namespace facedet::FACEDET_ISA {

// prepare(panel, inputs, to) may write `rows_per_input` rows for each input channel and one more.
// With few tiles, a task prepares each block just before using it, and it never leaves the cache.
template <class T, class Prepare>
class WeightBlocks {
 public:
  WeightBlocks(Scratch& scratch, const Panels<T>& panels, const Tiling& tiling, int threads,
               Index inputs, Index max_block_inputs, Index rows_per_input, Prepare prepare,
               KeptWeights* kept)
      : count(ceil_div(inputs, max_block_inputs)),
        panels_(panels),
        inputs_(inputs),
        block_inputs_(count == 1 ? inputs : max_block_inputs),
        block_size_(rows_per_input * (block_inputs_ + 1) * panels.max_pitch),
        prepare_(prepare) {
    const Index blocks = panels.count * count;
    if (kept && kept->data) {
      all_ = static_cast<T*>(kept->data);
      return;
    }
    if (!kept && tiling.tasks() <= threads) return;
    all_ = kept ? static_cast<T*>(kept->data = allocate(blocks * block_size_ * sizeof(T)))
                : scratch.take<T>(blocks * block_size_);
    parallel_for(threads_worth(threads, blocks * block_size_ / 2.0), blocks,
                 [&](Index begin, Index end) {
                   for (Index i = begin; i < end; ++i) {
                     prepare(panels[i / count], inputs_of(i % count), all_ + i * block_size_);
                   }
                 });
  }

  Range inputs_of(Index block) const {
    return {block * block_inputs_, min(block_inputs_, inputs_ - block * block_inputs_)};
  }

  T* take_buffer(Scratch& scratch) const { return all_ ? nullptr : scratch.take<T>(block_size_); }

  const T* fetch(Index panel, Index block, T* buffer) const {
    if (all_) return all_ + (panel * count + block) * block_size_;
    prepare_(panels_[panel], inputs_of(block), buffer);
    return buffer;
  }

  const Index count;

 private:
  const Panels<T>& panels_;
  Index inputs_, block_inputs_, block_size_;
  Prepare prepare_;
  T* all_ = nullptr;
};

}  // namespace facedet::FACEDET_ISA
