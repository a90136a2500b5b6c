// A network's layers as Python hands them over, by named fields.
#pragma once

#include <pybind11/stl.h>

#include <memory>
#include <vector>

#include "bindings/arrays.h"

namespace facedet {

struct OwnedLayer : Layer {
  // These keep alive what the layer points to.
  py::object arrays;
  std::shared_ptr<std::vector<ChannelRun>> owned_parts;
  std::shared_ptr<std::vector<int32_t>> owned_order;

  Index input_channels;  // that it must read, or for a permutation at least
};

void require_of_layer(int nth, bool condition, const char* fault);

// Checks that each layer reads earlier ones, and that their channels fit. Only the first may read
// the image, and only if `has_image`.
void check_wiring(const std::vector<OwnedLayer>& layers, bool has_image);

}  // namespace facedet
