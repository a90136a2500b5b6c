// NumPy arrays and DLPack capsules as kernel arguments. Python has already checked what users gave
// and explained any fault; the checks here only keep a wrong call from reaching other memory.
#pragma once

#include <pybind11/numpy.h>

#include <algorithm>

#include "dispatch.h"
#include "gil.h"

namespace facedet {

namespace py = pybind11;

void bind_tensors(py::module_& module);
void bind_boxes(py::module_& module);
void bind_conv(py::module_& module);
void bind_plain_conv(py::module_& module);
void bind_layers(py::module_& module);
void bind_image_network(py::module_& module);
void bind_tensor_network(py::module_& module);
void bind_detector(py::module_& module);
void bind_alignment(py::module_& module);

inline void require(bool condition) {
  if (!condition) throw py::value_error("an array passed to the compiled core has the wrong form");
}

// The layout of DLPack's DLTensor.
struct DlpackTensor {
  char* data;
  int32_t device_type, device_id, rank;
  uint8_t type_code, type_bits;
  uint16_t type_lanes;
  const int64_t *sizes, *strides;
  uint64_t byte_offset;
};

inline const DlpackTensor* dlpack_tensor(py::handle object) {
  if (!PyCapsule_IsValid(object.ptr(), "dltensor")) return nullptr;
  return static_cast<const DlpackTensor*>(PyCapsule_GetPointer(object.ptr(), "dltensor"));
}

// As torch.to_dlpack, in a third of the time. The capsule does not keep the tensor alive. It is
// null, with Python's error set, if torch refuses.
py::object borrowed_capsule(py::handle torch, py::handle tensor);

struct Float16 {
  uint16_t bits;
};

template <class T>
constexpr bool kIsBfloat = std::is_same_v<T, Bfloat16>;
template <class T>
constexpr bool kIsHalf = kIsBfloat<T> || std::is_same_v<T, Float16>;

// Null for bfloat16, which NumPy lacks.
template <class T>
py::handle numpy_dtype() {
  static const py::handle dtype = [] {
    if constexpr (kIsHalf<T>) {
      return kIsBfloat<T> ? py::handle() : py::dtype("float16").release();
    } else {
      return py::dtype::of<T>().release();
    }
  }();
  return dtype;
}

// Whether this is an aligned CPU array of native T with that many dimensions.
template <class T>
bool holds(py::handle object, int rank) {
  if (const DlpackTensor* tensor = dlpack_tensor(object)) {
    constexpr int kCpu = 1, kIntCode = 0, kFloatCode = 2, kBfloatCode = 4;
    constexpr int kCode = std::is_integral_v<T> ? kIntCode
                          : kIsBfloat<T>        ? kBfloatCode
                                                : kFloatCode;
    return tensor->device_type == kCpu && tensor->rank == rank && tensor->strides &&
           tensor->type_code == kCode && tensor->type_bits == 8 * sizeof(T) &&
           tensor->type_lanes == 1;
  }
  if (kIsBfloat<T> || !py::isinstance<py::array>(object)) return false;
  const auto* array = py::detail::array_proxy(object.ptr());
  PyObject* const dtype = numpy_dtype<T>().ptr();
  return array->nd == rank && array->flags & py::detail::npy_api::NPY_ARRAY_ALIGNED_ &&
         (array->descr == dtype ||
          py::detail::npy_api::get().PyArray_EquivTypes_(array->descr, dtype));
}

// The strides are in bytes, and by default contiguous. py::array's constructors allocate vectors,
// which shows in a call of a microsecond.
template <class T>
py::array new_array_of(int rank, Py_intptr_t* sizes, Py_intptr_t* strides = nullptr) {
  auto& numpy = py::detail::npy_api::get();
  PyObject* array =
      numpy.PyArray_NewFromDescr_(numpy.PyArray_Type_, numpy_dtype<T>().inc_ref().ptr(), rank,
                                  sizes, strides, nullptr, 0, nullptr);
  if (!array) throw py::error_already_set();
  return py::reinterpret_steal<py::array>(array);
}

template <class T, int Rank>
bool has_elements(const View<T, Rank>& view) {
  return std::none_of(view.size, view.size + Rank, [](Index size) { return size == 0; });
}

template <class T, int Rank>
View<T, Rank> view_of(py::handle object) {
  require(holds<std::remove_const_t<T>>(object, Rank));
  View<T, Rank> view;
  if (const DlpackTensor* tensor = dlpack_tensor(object)) {
    view.data = reinterpret_cast<T*>(tensor->data + tensor->byte_offset);
    std::copy_n(tensor->sizes, Rank, view.size);
    std::copy_n(tensor->strides, Rank, view.stride);
    // A tensor of zeros, or one whose storage was freed, has elements and no memory.
    require(tensor->data || !has_elements(view));
    return view;
  }
  const auto* array = py::detail::array_proxy(object.ptr());
  view.data = reinterpret_cast<T*>(array->data);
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

// Half precision as the kernels take it.
template <class T, int Rank>
View<int16_t, Rank> bits_of(const View<T, Rank>& view) {
  static_assert(kIsHalf<T>);
  View<int16_t, Rank> bits{reinterpret_cast<int16_t*>(view.data), {}, {}};
  std::copy_n(view.size, Rank, bits.size);
  std::copy_n(view.stride, Rank, bits.stride);
  return bits;
}

// Calls body(T{}) for the float type that `object` holds, half precision included. For any other
// object, T is Bfloat16.
template <class Body>
auto with_float_type_of(py::handle object, int rank, Body body) {
  if (holds<float>(object, rank)) return body(float{});
  if (holds<double>(object, rank)) return body(double{});
  if (holds<Float16>(object, rank)) return body(Float16{});
  return body(Bfloat16{});
}

// Calls body(T{}, kernels) for the float type that `object` holds.
template <class Body>
auto with_kernels_for(py::handle object, int rank, Body body) {
  const InstructionSet& kernels = active_instruction_set();
  if (holds<float>(object, rank)) return body(float{}, static_cast<const Kernels<float>&>(kernels));
  return body(double{}, static_cast<const Kernels<double>&>(kernels));
}

}  // namespace facedet
