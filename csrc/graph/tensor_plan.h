// How one call of a network on tensors runs: in which stages, and where each result lies.
#pragma once

#include "graph/layers.h"
#include "scratch.h"

namespace facedet::FACEDET_ISA {

// Neighbouring layers that threads share as one job. Each but the last feeds only the next, and is
// streamed a band of rows at a time, so that a wide tensor never leaves the cache.
struct Stage {
  int first, last;
  Index band_rows;  // of the last layer's output
};

struct Plan : TensorPlan {
  TensorProblem problem;
  const PreparedLayer** layers;
  // Each layer's output for a group of images, with no memory yet. Those that are streamed have
  // none.
  const Rows* values;
  const Index* offsets;  // in bytes, within an image's arena
  Index arena_bytes;
  const Stage* stages;
  int stage_count;
  // These first stages take a group's images one at a time, which keeps them in the cache. The
  // others take them together, which reads the weights once.
  int single_image_stages;
  Index group_images;
  bool threads_take_groups;  // or else they share each stage
};

// The rows of its input that a streamed layer needs for these rows of its output.
Range rows_needed(const Layer& layer, const Rows& input, Range rows);

}  // namespace facedet::FACEDET_ISA
