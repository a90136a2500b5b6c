// Where a layer's packed weights lie: a block for each panel and run of input channels.
#pragma once

#include "conv/panels.h"
#include "scratch.h"
#include "threads.h"

namespace facedet::FACEDET_ISA {

// pack(panel's number, inputs, to) may write `rows_per_input` rows for each input and one more.
// Until `pack_all`, a task packs each block just before using it, and it never leaves the cache.
template <class T>
class WeightBlocks {
 public:
  WeightBlocks(const Panels<T>& panels, Index inputs, Index max_block_inputs, Index rows_per_input)
      : count(ceil_div(inputs, max_block_inputs)),
        total_(panels.count * count),
        inputs_(inputs),
        block_inputs_(min(inputs, max_block_inputs)),
        block_size_(rows_per_input * (block_inputs_ + 1) * panels.max_pitch) {}

  // `memory` is a Scratch or a Storage.
  template <class Memory, class Pack>
  void pack_all(Memory& memory, int threads, Pack pack) {
    all_ = memory.template take<T>(total_ * block_size_);
    parallel_tasks(threads_worth(threads, total_ * block_size_ / 2.0), total_,
                   [&](Index i) { pack(i / count, inputs_of(i % count), all_ + i * block_size_); });
  }

  Range inputs_of(Index block) const {
    return {block * block_inputs_, min(block_inputs_, inputs_ - block * block_inputs_)};
  }

  T* take_buffer(Scratch& scratch) const { return all_ ? nullptr : scratch.take<T>(block_size_); }

  template <class Pack>
  const T* fetch(Index panel, Index block, T* buffer, Pack pack) const {
    if (all_) return all_ + (panel * count + block) * block_size_;
    pack(panel, inputs_of(block), buffer);
    return buffer;
  }

  // The block that follows, if it is packed already.
  const T* after(Index panel, Index block) const {
    const Index next = panel * count + block + 1;
    return all_ && next < total_ ? all_ + next * block_size_ : nullptr;
  }

  const Index count;  // in each panel

 private:
  Index total_, inputs_, block_inputs_, block_size_;
  T* all_ = nullptr;
};

}  // namespace facedet::FACEDET_ISA
