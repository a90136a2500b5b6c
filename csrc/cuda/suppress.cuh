// Greedy suppression within one block, whose threads hold boxes in visiting order.
#pragma once

#include <cuda_runtime.h>

#include "../boxes/rule.h"
#include "nms.h"
#include "sizes.cuh"

namespace facedet::cuda {
namespace {

template <class T>
struct Candidate {
  Box<T> box;
  int64_t label;
};

// Index -1 gives an empty box, which suppresses nothing.
template <class T>
__device__ Candidate<T> load_candidate(const NmsCall& call, int64_t image, int64_t index) {
  if (index < 0) return {};
  const int64_t at = image * call.size + index;
  return {static_cast<const Box<T>*>(call.boxes)[at], call.labels ? call.labels[at] : 0};
}

// A block's candidates in shared memory.
template <class T, int kSize>
struct Staged {
  alignas(16) Box<T> boxes[kSize];
  int64_t labels[kSize];

  __device__ void put(const Candidate<T>& candidate) {
    boxes[threadIdx.x] = candidate.box;
    labels[threadIdx.x] = candidate.label;
  }

  __device__ unsigned touching(int tile, const Box<T>& box) const {
    unsigned found = 0;
#pragma unroll(sizeof(T) == sizeof(float) ? kWarp : 4)  // unrolled further, doubles spill
    for (int lane = 0; lane < kWarp; ++lane) {
      const Box<T> other = boxes[tile * kWarp + lane];
      if ((other.x1 < box.x2) & (box.x1 < other.x2) & (other.y1 < box.y2) & (box.y1 < other.y2)) {
        found |= 1u << lane;
      }
    }
    return found;
  }

  // Those of the tile's boxes in `among` that suppress the candidate.
  __device__ unsigned suppressors(int tile, unsigned among, const Candidate<T>& candidate,
                                  T threshold) const {
    // Comparing edges with a whole tile takes about as many instructions as four exact tests.
    if (__popc(among) > 4) among &= touching(tile, candidate.box);
    unsigned found = 0;
    for (; among; among &= among - 1) {
      const int lane = __ffs(among) - 1;
      const int other = tile * kWarp + lane;
      if (labels[other] == candidate.label && intersection(boxes[other], candidate.box) > 0 &&
          overlap(boxes[other], candidate.box) > threshold) {
        found |= 1u << lane;
      }
    }
    return found;
  }
};

// Appends the block's surviving boxes to the `count` already kept, and returns the new count.
// `suppressors(tile, among)` answers for the calling thread's box.
template <class Suppressors>
__device__ int64_t keep_greedily(const NmsCall& call, int64_t image, int64_t count, int index,
                                 int tiles, Suppressors suppressors) {
  __shared__ unsigned kept_in_tile[kChunk / kWarp];
  const int own_tile = threadIdx.x / kWarp;
  const int lane = threadIdx.x % kWarp;
  const unsigned earlier_lanes = (1u << lane) - 1;
  bool alive = index >= 0;
  const unsigned rivals = alive ? suppressors(own_tile, earlier_lanes) : 0;

  for (int tile = 0; tile < tiles && count < call.max_output; ++tile) {
    if (tile == own_tile) {
      // Each round settles at least the next lane, and the only fixed point is the greedy answer.
      unsigned kept = __ballot_sync(kAllLanes, alive), guess;
      do {
        guess = kept;
        kept = __ballot_sync(kAllLanes, alive && !(rivals & guess));
      } while (kept != guess);
      const int64_t slot = count + __popc(kept & earlier_lanes);
      if ((kept >> lane & 1) && slot < call.max_output) {
        call.indices[image * call.max_output + slot] = index;
      }
      if (lane == 0) kept_in_tile[tile] = kept;
    }
    __syncthreads();
    const unsigned kept = kept_in_tile[tile];
    count += __popc(kept);
    if (tile < own_tile && alive && kept) alive = !suppressors(tile, kept);
  }
  return lesser(count, call.max_output);
}

__device__ inline void pad_indices(const NmsCall& call, int64_t image, int64_t count) {
  for (int64_t slot = count + threadIdx.x; slot < call.max_output; slot += blockDim.x) {
    call.indices[image * call.max_output + slot] = -1;
  }
}

}  // namespace
}  // namespace facedet::cuda
