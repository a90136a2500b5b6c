// How the NMS kernels divide their work.
#pragma once

namespace facedet::cuda {

// A tile is one warp's boxes, so a set of them is one ballot word.
constexpr int kWarp = 32;
constexpr unsigned kAllLanes = ~0u;

#ifndef FACEDET_TINY_CHUNKS
constexpr int kChunk = 1024;         // boxes that one block sorts or resolves, one a thread
constexpr int kGroup = 128;          // block size of the kernels that spread over the whole GPU
constexpr int kMaxKeptShares = 128;  // blocks that test a group against the kept boxes
#else
// For tests: a few hundred boxes cross every boundary.
constexpr int kChunk = 128;
constexpr int kGroup = 64;
constexpr int kMaxKeptShares = 2;
#endif

}  // namespace facedet::cuda
