// Up to kChunk boxes an image take one launch. More are sorted, then taken a chunk at a time: the
// whole GPU marks overlaps within the chunk and with the kept boxes, and one block resolves them.
#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "nms.h"
#include "sort.cuh"
#include "suppress.cuh"

namespace facedet::cuda {
namespace {

constexpr int kTilesPerChunk = kChunk / kWarp;
constexpr int kGroupsPerChunk = kChunk / kGroup;
constexpr int kTilesPerGroup = kGroup / kWarp;

constexpr int64_t divide_up(int64_t value, int divisor) { return (value + divisor - 1) / divisor; }

struct Workspace {
  int64_t length;   // the boxes of an image, padded to whole chunks
  Ranked* runs;     // [images, length], sorted within each chunk
  int* order;       // [images, length] box indices in visiting order, -1 where dropped
  int* survivors;   // the same, also -1 where a box kept in an earlier chunk suppresses it
  unsigned* marks;  // [images, tile, box in chunk] the boxes of that tile that suppress it

  Workspace(void* memory, int images, int size)
      : length(padded(size)),
        runs(static_cast<Ranked*>(memory)),
        order(reinterpret_cast<int*>(runs + images * length)),
        survivors(order + images * length),
        marks(reinterpret_cast<unsigned*>(survivors + images * length)) {}

  static int64_t padded(int size) { return divide_up(size, kChunk) * kChunk; }

  static size_t bytes_per_image(int size) {
    return padded(size) * (sizeof(Ranked) + 2 * sizeof(int)) +
           kTilesPerChunk * kChunk * sizeof(unsigned);
  }

  __device__ unsigned& mark(int64_t image, int tile, int box) const {
    return marks[(image * kTilesPerChunk + tile) * kChunk + box];
  }
};

__device__ int64_t kept_before(const NmsCall& call, int64_t image, int start) {
  return start ? call.counts[image] : 0;
}

// Grid: image.
template <class T>
__global__ void __launch_bounds__(kChunk) sort_and_suppress(NmsCall call, T threshold) {
  __shared__ union {
    Ranked sorting[kChunk];
    Staged<T, kChunk> staged;
  } shared;
  const int64_t image = blockIdx.x;
  const Ranked mine = sort_block(load_ranked(call, image, threadIdx.x), shared.sorting);
  const int index = mine.key == kDropped ? -1 : mine.index;
  const Candidate<T> candidate = load_candidate<T>(call, image, index);
  shared.staged.put(candidate);
  const int tiles = (__syncthreads_count(index >= 0) + kWarp - 1) / kWarp;
  const int64_t count = keep_greedily(call, image, 0, index, tiles, [&](int tile, unsigned among) {
    return shared.staged.suppressors(tile, among, candidate, threshold);
  });
  if (threadIdx.x == 0) call.counts[image] = count;
  pad_indices(call, image, count);
}

// Grid: image, chunk.
__global__ void __launch_bounds__(kChunk) sort_runs(NmsCall call, Workspace work) {
  __shared__ Ranked sorting[kChunk];
  const int64_t image = blockIdx.x;
  const int position = blockIdx.y * kChunk + threadIdx.x;
  work.runs[image * work.length + position] =
      sort_block(load_ranked(call, image, position), sorting);
}

// Grid: image, chunk, group in the chunk.
__global__ void __launch_bounds__(kGroup) merge_runs(Workspace work) {
  const int64_t first = blockIdx.x * work.length;
  const int position = blockIdx.y * kChunk + blockIdx.z * kGroup + threadIdx.x;
  const Ranked mine = work.runs[first + position];
  const int64_t at = first + merged_rank(work.runs + first, gridDim.y, position);
  work.order[at] = work.survivors[at] = mine.key == kDropped ? -1 : mine.index;
}

// Grid: image, group in the chunk, rivals: the chunk's groups, then shares of the kept boxes.
template <class T>
__global__ void __launch_bounds__(kGroup)
    mark_chunk(NmsCall call, Workspace work, T threshold, int start) {
  __shared__ Staged<T, kGroup> rivals;
  const int64_t image = blockIdx.x;
  const int64_t chunk = image * work.length + start;
  const int64_t count = kept_before(call, image, start);
  const int share = static_cast<int>(blockIdx.z) - kGroupsPerChunk;
  const bool has_rivals = share < 0 ? blockIdx.z <= blockIdx.y : share * kGroup < count;
  if (!has_rivals || count == call.max_output || work.order[chunk + blockIdx.y * kGroup] < 0)
    return;

  const int box = blockIdx.y * kGroup + threadIdx.x;
  const Candidate<T> candidate = load_candidate<T>(call, image, work.order[chunk + box]);
  if (share < 0) {
    const int rival = work.order[chunk + blockIdx.z * kGroup + threadIdx.x];
    rivals.put(load_candidate<T>(call, image, rival));
    __syncthreads();
    for (int tile = 0; tile < kTilesPerGroup; ++tile) {
      work.mark(image, blockIdx.z * kTilesPerGroup + tile, box) =
          rivals.suppressors(tile, kAllLanes, candidate, threshold);
    }
    return;
  }

  const int64_t* kept = call.indices + image * call.max_output;
  const int step = (gridDim.z - kGroupsPerChunk) * kGroup;
  bool suppressed = false;
  for (int64_t first = share * kGroup; first < count; first += step) {
    const int64_t slot = first + threadIdx.x;
    rivals.put(load_candidate<T>(call, image, slot < count ? kept[slot] : -1));
    __syncthreads();
    for (int tile = 0; tile < kTilesPerGroup && !suppressed; ++tile) {
      suppressed = rivals.suppressors(tile, kAllLanes, candidate, threshold);
    }
    __syncthreads();
  }
  // Other shares may store the same value here, and nothing reads it during this launch.
  if (suppressed) work.survivors[chunk + box] = -1;
}

// Grid: image.
__global__ void __launch_bounds__(kChunk) resolve_chunk(NmsCall call, Workspace work, int start) {
  const int64_t image = blockIdx.x;
  int64_t count = kept_before(call, image, start);
  const int index = work.survivors[image * work.length + start + threadIdx.x];
  if (__syncthreads_count(index >= 0) && count < call.max_output) {
    count = keep_greedily(call, image, count, index, kTilesPerChunk, [&](int tile, unsigned among) {
      return work.mark(image, tile, threadIdx.x) & among;
    });
  }
  if (threadIdx.x == 0) call.counts[image] = count;
  if (start + kChunk == work.length) pad_indices(call, image, count);
}

void check(cudaError_t status) {
  if (status != cudaSuccess) {
    throw std::runtime_error(std::string("CUDA NMS failed: ") + cudaGetErrorString(status));
  }
}

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), dim3 grid, int threads, cudaStream_t stream,
            Arguments... arguments) {
  cudaLaunchConfig_t config = {};
  config.gridDim = grid;
  config.blockDim = dim3(threads);
  config.stream = stream;
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

template <class T>
void run(const NmsCall& call, void* memory, cudaStream_t stream) {
  const T threshold = round_down<T>(call.iou_threshold);
  if (call.size <= kChunk) {
    int threads = kWarp;
    while (threads < call.size) threads *= 2;
    return launch(sort_and_suppress<T>, dim3(call.images), threads, stream, call, threshold);
  }
  const Workspace work(memory, call.images, call.size);
  const int chunks = work.length / kChunk;
  launch(sort_runs, dim3(call.images, chunks), kChunk, stream, call, work);
  launch(merge_runs, dim3(call.images, chunks, kGroupsPerChunk), kGroup, stream, work);
  for (int start = 0; start < call.size; start += kChunk) {
    const int64_t most_kept = lesser<int64_t>(start, call.max_output);
    const int shares = lesser<int64_t>(divide_up(most_kept, kGroup), kMaxKeptShares);
    const dim3 grid(call.images, kGroupsPerChunk, kGroupsPerChunk + shares);
    launch(mark_chunk<T>, grid, kGroup, stream, call, work, threshold, start);
    launch(resolve_chunk, dim3(call.images), kChunk, stream, call, work, start);
  }
}

}  // namespace

size_t workspace_bytes(int images, int size) {
  return size <= kChunk ? 0 : images * Workspace::bytes_per_image(size);
}

void padded_nms(const NmsCall& call, void* workspace, void* stream) {
  const auto run_typed = call.double_boxes ? run<double> : run<float>;
  run_typed(call, workspace, static_cast<cudaStream_t>(stream));
}

int64_t read_count(const int64_t* count, void* stream) {
  const auto queue = static_cast<cudaStream_t>(stream);
  int64_t value;
  check(cudaMemcpyAsync(&value, count, sizeof(value), cudaMemcpyDeviceToHost, queue));
  check(cudaStreamSynchronize(queue));
  return value;
}

bool is_usable() {
  cudaFuncAttributes attributes;
  return cudaFuncGetAttributes(&attributes, resolve_chunk) == cudaSuccess;
}

}  // namespace facedet::cuda
