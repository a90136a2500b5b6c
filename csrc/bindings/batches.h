// Arrays as a user gave them: of any float type, and with or without a batch dimension.
#pragma once

#include "bindings/arrays.h"

namespace facedet {

inline bool is_numpy(py::handle object) {
  return Py_TYPE(object.ptr()) == py::detail::npy_api::get().PyArray_Type_;
}

// An array of Rank dimensions, or a batch of one from an array that lacks the first.
template <class T, int Rank>
View<T, Rank> batch_of(py::handle array, bool batched) {
  if (batched) return view_of<T, Rank>(array);
  const auto single = view_of<T, Rank - 1>(array);
  View<T, Rank> batch{single.data, {1}, {0}};
  std::copy_n(single.size, Rank - 1, batch.size + 1);
  std::copy_n(single.stride, Rank - 1, batch.stride + 1);
  return batch;
}

// Calls body(batch, batched) if `input` is floats of Rank dimensions, with or without the first.
template <int Rank, class Body>
py::object with_batch(py::handle input, Body body) {
  const DlpackTensor* tensor = dlpack_tensor(input);
  if (!tensor && !is_numpy(input)) return py::none();
  const int rank = tensor ? tensor->rank : py::detail::array_proxy(input.ptr())->nd;
  if (rank != Rank && rank != Rank - 1) return py::none();
  return with_float_type_of(input, rank, [&](auto zero) -> py::object {
    using T = decltype(zero);
    if (!holds<T>(input, rank)) return py::none();
    return body(batch_of<T, Rank>(input, rank == Rank), rank == Rank);
  });
}

}  // namespace facedet
