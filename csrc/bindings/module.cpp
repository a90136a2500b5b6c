#include <string>

#include "bindings/arrays.h"

PYBIND11_MODULE(_core, module) {
  using namespace facedet;
  bind_tensors(module);
  bind_boxes(module);
  bind_conv(module);
  bind_plain_conv(module);
  bind_layers(module);
  bind_image_network(module);
  bind_tensor_network(module);
  bind_detector(module);
  bind_alignment(module);

  module.def("instruction_sets", [] {
    py::list names;
    for (auto* set = supported_instruction_sets(); *set; ++set) names.append((*set)->name);
    return names;
  });
  module.def("active_instruction_set", [] { return active_instruction_set().name; });
  module.def("activate", [](const std::string& name) {
    for (auto* set = supported_instruction_sets(); *set; ++set) {
      if (name == (*set)->name) activate(**set);
    }
  });
}
