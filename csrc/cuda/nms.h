// Exact greedy NMS over a batch of images, wholly on the GPU.
#pragma once

#include <cstddef>
#include <cstdint>

namespace facedet::cuda {

// Pointers are to contiguous device memory, and sizes are positive.
struct NmsCall {
  const void* boxes;      // [images, size, 4]
  const void* scores;     // [images, size]
  const int64_t* labels;  // [images, size], or null for one class
  int64_t* indices;       // [images, max_output], padded with -1
  int64_t* counts;        // [images]
  int images;
  int size;
  int64_t max_output;
  double iou_threshold;
  double score_threshold;
  bool filter_scores;
  bool double_boxes;
  bool double_scores;
};

size_t workspace_bytes(int images, int size);

// Queues the work on a stream of the current device, and does not wait for it.
void padded_nms(const NmsCall& call, void* workspace, void* stream);

// Waits for the stream, and returns the count that it left at this device address.
int64_t read_count(const int64_t* count, void* stream);

// Whether the driver is new enough for this module, which has code for the current device.
bool is_usable();

}  // namespace facedet::cuda
