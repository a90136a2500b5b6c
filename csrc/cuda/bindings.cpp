// facedet_fast._cuda. It takes device addresses as integers, so it needs no libtorch.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <optional>

#include "../bindings/gil.h"
#include "nms.h"

namespace {

template <class T>
T* pointer(uintptr_t address) {
  return reinterpret_cast<T*>(address);
}

void padded_nms(uintptr_t boxes, bool double_boxes, uintptr_t scores, bool double_scores,
                uintptr_t idxs, int images, int size, double iou_threshold,
                std::optional<double> score_threshold, int64_t max_output, uintptr_t indices,
                uintptr_t counts, uintptr_t workspace, uintptr_t stream) {
  const facedet::cuda::NmsCall call = {
      .boxes = pointer<void>(boxes),
      .scores = pointer<void>(scores),
      .labels = pointer<int64_t>(idxs),
      .indices = pointer<int64_t>(indices),
      .counts = pointer<int64_t>(counts),
      .images = images,
      .size = size,
      .max_output = max_output,
      .iou_threshold = iou_threshold,
      .score_threshold = score_threshold.value_or(0),
      .filter_scores = score_threshold.has_value(),
      .double_boxes = double_boxes,
      .double_scores = double_scores,
  };
  facedet::cuda::padded_nms(call, pointer<void>(workspace), pointer<void>(stream));
}

int64_t read_count(uintptr_t count, uintptr_t stream) {
  return facedet::cuda::read_count(pointer<int64_t>(count), pointer<void>(stream));
}

}  // namespace

PYBIND11_MODULE(_cuda, module) {
  module.def("workspace_bytes", &facedet::cuda::workspace_bytes);
  module.def("is_usable", &facedet::cuda::is_usable);
  module.def("read_count", &read_count, pybind11::call_guard<facedet::ReleasedGil>());
  // A launch blocks while the stream's queue is full.
  module.def("padded_nms", &padded_nms, pybind11::call_guard<facedet::ReleasedGil>());
}
