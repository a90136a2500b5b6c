// Runs the kernels on exactly sized buffers, for ThreadSanitizer and AddressSanitizer to watch.
#include <cstdio>
#include <random>
#include <vector>

#include "nms.h"

int main() {
  std::mt19937 random(0);
  std::uniform_real_distribution<float> uniform(0, 200);
  for (const int size : {1, 100, 128, 450}) {
    constexpr int kImages = 2;
    std::vector<float> boxes, scores;
    std::vector<int64_t> labels;
    for (int box = 0; box < kImages * size; ++box) {
      const float x = uniform(random), y = uniform(random);
      boxes.insert(boxes.end(), {x, y, x + 20, y + 20});
      scores.push_back(uniform(random));
      labels.push_back(box % 2);
    }
    std::vector<int64_t> indices(kImages * size), counts(kImages);
    std::vector<char> workspace(facedet::cuda::workspace_bytes(kImages, size));
    const facedet::cuda::NmsCall call = {
        .boxes = boxes.data(),
        .scores = scores.data(),
        .labels = labels.data(),
        .indices = indices.data(),
        .counts = counts.data(),
        .images = kImages,
        .size = size,
        .max_output = size,
        .iou_threshold = 0.5,
    };
    facedet::cuda::padded_nms(call, workspace.data(), nullptr);
    std::printf("%d %d\n", size, static_cast<int>(counts[1]));
  }
}
