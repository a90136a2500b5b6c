// NumPy arrays as kernel arguments. Python has already checked what users gave and explained any
// fault; the checks here only keep a wrong call from reaching memory that it does not own.
#pragma once

#include <pybind11/numpy.h>

#include "dispatch.h"

namespace facedet {

namespace py = pybind11;

void bind_boxes(py::module_& module);
void bind_conv(py::module_& module);

inline void require(bool condition) {
  if (!condition) throw py::value_error("an array passed to the compiled core has the wrong form");
}

// Whether this is an aligned array of native T with that many dimensions.
template <class T>
bool holds(py::handle object, int rank) {
  if (!py::isinstance<py::array>(object)) return false;
  const auto* array = py::detail::array_proxy(object.ptr());
  static const py::handle dtype = py::dtype::of<T>().release();
  return array->nd == rank && array->flags & py::detail::npy_api::NPY_ARRAY_ALIGNED_ &&
         (array->descr == dtype.ptr() ||
          py::detail::npy_api::get().PyArray_EquivTypes_(array->descr, dtype.ptr()));
}

template <class T, int Rank>
View<T, Rank> view_of(py::handle object) {
  require(holds<std::remove_const_t<T>>(object, Rank));
  const auto* array = py::detail::array_proxy(object.ptr());
  View<T, Rank> view{reinterpret_cast<T*>(array->data), {}, {}};
  for (int dim = 0; dim < Rank; ++dim) {
    view.size[dim] = array->dimensions[dim];
    view.stride[dim] = array->strides[dim] / Index{sizeof(T)};
  }
  return view;
}

template <class T, int Rank>
bool is_contiguous(const View<T, Rank>& view, int from_dim = 0) {
  bool matches = true;
  Index expected = 1;
  for (int dim = Rank - 1; dim >= from_dim; expected *= view.size[dim--]) {
    matches &= view.size[dim] == 1 || view.stride[dim] == expected;
  }
  return matches || expected == 0;
}

template <class T, int Rank>
View<T, Rank> contiguous_view_of(py::handle object) {
  const auto view = view_of<T, Rank>(object);
  require(is_contiguous(view));
  return view;
}

// Calls body(T{}, kernels) for the float type that `object` holds.
template <class Body>
auto with_kernels_for(py::handle object, int rank, Body body) {
  const InstructionSet& kernels = active_instruction_set();
  if (holds<float>(object, rank)) return body(float{}, static_cast<const Kernels<float>&>(kernels));
  return body(double{}, static_cast<const Kernels<double>&>(kernels));
}

template <class Kernel, class... Arguments>
auto without_gil(Kernel kernel, const Arguments&... arguments) {
  py::gil_scoped_release released;
  return kernel(arguments...);
}

}  // namespace facedet
