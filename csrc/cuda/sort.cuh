// Puts boxes in visiting order: a block sorts a run, and runs are merged by binary search.
#pragma once

#include <cuda_runtime.h>

#include "../boxes/rule.h"
#include "nms.h"
#include "sizes.cuh"

namespace facedet::cuda {
namespace {

// Above every visiting key, so boxes under the score threshold and padding sort last.
constexpr uint64_t kDropped = ~uint64_t{0};

struct Ranked {
  uint64_t key;
  int index;
};

__device__ inline Ranked load_ranked(const NmsCall& call, int64_t image, int index) {
  if (index >= call.size) return {kDropped, index};
  const int64_t at = image * call.size + index;
  const double score = call.double_scores ? static_cast<const double*>(call.scores)[at]
                                          : static_cast<const float*>(call.scores)[at];
  const bool eligible = !call.filter_scores || score > call.score_threshold;
  return {eligible ? visiting_key<uint64_t>(score) : kDropped, index};
}

// What the thread at `threadIdx.x ^ distance` holds.
__device__ inline Ranked exchange(Ranked mine, int distance, Ranked* shared) {
  if (distance < kWarp) {
    return {__shfl_xor_sync(kAllLanes, mine.key, distance),
            __shfl_xor_sync(kAllLanes, mine.index, distance)};
  }
  shared[threadIdx.x] = mine;
  __syncthreads();
  const Ranked theirs = shared[threadIdx.x ^ distance];
  __syncthreads();
  return theirs;
}

// A bitonic sort of one element a thread. The block's size is a power of two.
__device__ inline Ranked sort_block(Ranked mine, Ranked* shared) {
  for (unsigned length = 2; length <= blockDim.x; length *= 2) {
    const bool ascending = (threadIdx.x & length) == 0;
    for (int distance = length / 2; distance > 0; distance /= 2) {
      const Ranked theirs = exchange(mine, distance, shared);
      const bool theirs_first =
          theirs.key < mine.key || (theirs.key == mine.key && theirs.index < mine.index);
      const bool wants_first = ((threadIdx.x & distance) == 0) == ascending;
      if (theirs_first == wants_first) mine = theirs;
    }
  }
  return mine;
}

// How many of a sorted run's keys are below `bound`.
__device__ inline int count_below(const Ranked* run, uint64_t bound) {
  int count = 0;
#pragma unroll
  for (int step = kChunk / 2; step > 0; step /= 2) {
    if (run[count + step - 1].key < bound) count += step;
  }
  return count + (run[count].key < bound);
}

// The place among all of an image's boxes of the one at `position` in its sorted runs.
__device__ inline int merged_rank(const Ranked* runs, int run_count, int position) {
  const uint64_t key = runs[position].key;
  const int own_run = position / kChunk;
  int rank = position % kChunk;
#pragma unroll 4
  for (int run = 0; run < run_count; ++run) {
    // Earlier runs hold lower indices, so they win ties.
    const bool wins_ties = run < own_run;
    const int ahead =
        wins_ties && key == kDropped ? kChunk : count_below(runs + run * kChunk, key + wins_ties);
    if (run != own_run) rank += ahead;
  }
  return rank;
}

}  // namespace
}  // namespace facedet::cuda
