// Stands in for CUDA's header, so that the real kernels run on the CPU: a CUDA thread is an
// operating-system thread, and the blocks of a launch run one after another.
#pragma once

#include <pthread.h>

#include <cstdint>
#include <deque>
#include <thread>
#include <vector>

#define __global__
#define __device__
#define __launch_bounds__(threads)
#define __shared__ static

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

using cudaStream_t = void*;
enum cudaError_t { cudaSuccess, cudaErrorInvalidConfiguration };
inline const char* cudaGetErrorString(cudaError_t) { return "invalid configuration argument"; }

enum cudaMemcpyKind { cudaMemcpyDeviceToHost };
inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                                   cudaStream_t) {
  __builtin_memcpy(to, from, bytes);
  return cudaSuccess;
}

inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }

struct cudaFuncAttributes {};
template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, Kernel) {
  return cudaSuccess;
}

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  cudaStream_t stream;
};

inline thread_local dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace shim {

// Threads that meet, and see what each brought.
class Team {
 public:
  explicit Team(unsigned size) : slots_{Slots(size), Slots(size)}, turns_(size) {
    pthread_barrier_init(&barrier_, nullptr, size);
  }
  ~Team() { pthread_barrier_destroy(&barrier_); }

  // Two sets of slots take turns, since a thread can be at most one meeting ahead of another.
  const std::vector<uint64_t>& meet(unsigned member, uint64_t value = 0) {
    Slots& slots = slots_[turns_[member] ^= 1];
    slots[member] = value;
    pthread_barrier_wait(&barrier_);
    return slots;
  }

 private:
  using Slots = std::vector<uint64_t>;
  pthread_barrier_t barrier_;
  Slots slots_[2];
  std::vector<int> turns_;
};

inline thread_local Team* block;
inline thread_local Team* warp;

}  // namespace shim

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }

inline void __syncthreads() { shim::block->meet(threadIdx.x); }

inline int __syncthreads_count(bool vote) {
  int count = 0;
  for (const uint64_t other : shim::block->meet(threadIdx.x, vote)) count += other;
  return count;
}

inline unsigned __ballot_sync(unsigned, bool vote) {
  const auto& votes = shim::warp->meet(threadIdx.x % 32, vote);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= votes[lane] << lane;
  return bits;
}

template <class T>
T __shfl_xor_sync(unsigned, T value, int distance) {
  return shim::warp->meet(threadIdx.x % 32, value)[threadIdx.x % 32 ^ distance];
}

template <class Kernel, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, Kernel kernel,
                               Arguments... arguments) {
  const dim3 grid = config->gridDim;
  const unsigned size = config->blockDim.x;
  if (size % 32 || size > 1024 || !grid.x || !grid.y || !grid.z || (grid.y | grid.z) > 65535) {
    return cudaErrorInvalidConfiguration;
  }
  shim::Team block(size), between_blocks(size);
  std::deque<shim::Team> warps;
  while (warps.size() < size / 32) warps.emplace_back(32);

  const auto run_thread = [&](unsigned thread) {
    threadIdx = dim3(thread, 0, 0);
    blockDim = config->blockDim;
    gridDim = grid;
    shim::block = &block;
    shim::warp = &warps[thread / 32];
    for (unsigned index = 0; index < grid.x * grid.y * grid.z; ++index) {
      blockIdx = dim3(index % grid.x, index / grid.x % grid.y, index / grid.x / grid.y);
      kernel(arguments...);
      between_blocks.meet(thread);
    }
  };
  std::vector<std::jthread> threads;
  for (unsigned thread = 0; thread < size; ++thread) threads.emplace_back(run_thread, thread);
  return cudaSuccess;
}
