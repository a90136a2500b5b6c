// Whether tensors' storages hold their values. DLPack gives a pointer, but not where its memory
// ends. Every op on tensors asks, and in Python that would add a quarter to a small NMS.
#include <memory>

#include "bindings/arrays.h"

namespace facedet {
namespace {

// Returns a null object, with Python's error set, if the call raised.
py::object call_method(py::handle object, py::handle name) {
  return py::reinterpret_steal<py::object>(PyObject_CallMethodNoArgs(object.ptr(), name.ptr()));
}

// The layout of DLPack 1's DLPackExchangeAPI, as far as it is used here.
struct ExchangeApi {
  uint32_t major_version, minor_version;
  void *previous_api, *allocator, *export_owned, *import_owned;
  int (*describe)(void* tensor, DlpackTensor* description);
};

// Null in a torch that has none.
const ExchangeApi* exchange_api(py::handle torch) {
  const py::object table =
      py::getattr(torch.attr("Tensor"), "__dlpack_c_exchange_api__", py::none());
  if (!PyCapsule_IsValid(table.ptr(), "dlpack_exchange_api")) return nullptr;
  const auto* api =
      static_cast<ExchangeApi*>(PyCapsule_GetPointer(table.ptr(), "dlpack_exchange_api"));
  return api->major_version == 1 && api->describe ? api : nullptr;
}

bool lies_within(const DlpackTensor& tensor, uint64_t start, uint64_t bytes) {
  unsigned __int128 last = 0;  // huge strides would wrap 64 bits around
  for (int dim = 0; dim < tensor.rank; ++dim) {
    if (tensor.sizes[dim] == 0) return true;
    last += static_cast<unsigned __int128>(tensor.sizes[dim] - 1) * uint64_t(tensor.strides[dim]);
  }
  const uint64_t offset = reinterpret_cast<uint64_t>(tensor.data) + tensor.byte_offset - start;
  return start && offset + (last + 1) * (tensor.type_bits / 8) <= bytes;
}

py::object readable_buffer(py::handle torch, py::handle tensor) {
  static const py::handle is_neg = PyUnicode_InternFromString("is_neg"),
                          untyped_storage = PyUnicode_InternFromString("untyped_storage"),
                          data_ptr = PyUnicode_InternFromString("data_ptr"),
                          nbytes = PyUnicode_InternFromString("nbytes");
  static PyObject* const tensor_type = py::object(torch.attr("Tensor")).release().ptr();
  if (!PyObject_TypeCheck(tensor.ptr(), reinterpret_cast<PyTypeObject*>(tensor_type))) return {};
  if (call_method(tensor, is_neg).ptr() != Py_False) return {};
  py::object capsule = borrowed_capsule(torch, tensor);
  if (!capsule) return {};
  const py::object storage = call_method(tensor, untyped_storage);
  if (!storage) return {};
  const py::object start = call_method(storage, data_ptr);
  if (!start) return {};
  const py::object bytes = call_method(storage, nbytes);
  const DlpackTensor* layout = bytes ? dlpack_tensor(capsule) : nullptr;
  if (!layout || (layout->rank && !layout->strides)) return {};
  const uint64_t address = PyLong_AsUnsignedLongLong(start.ptr());
  const uint64_t size = PyLong_AsUnsignedLongLong(bytes.ptr());
  return !PyErr_Occurred() && lies_within(*layout, address, size) ? capsule : py::object();
}

// As readable_buffer, but only for a tensor of no subclass that autograd need not see.
py::object plain_buffer(py::handle torch, py::handle tensor) {
  static const py::handle requires_grad = PyUnicode_InternFromString("requires_grad"),
                          is_grad_enabled = PyUnicode_InternFromString("is_grad_enabled");
  static const py::handle tensor_type = py::object(torch.attr("Tensor")).release(),
                          parameter_type = py::getattr(py::getattr(torch, "nn", py::none()),
                                                       "Parameter", py::none())
                                               .release();
  const py::handle type = py::type::handle_of(tensor);
  if (!type.is(tensor_type) && !type.is(parameter_type)) return {};
  const auto wants =
      py::reinterpret_steal<py::object>(PyObject_GetAttr(tensor.ptr(), requires_grad.ptr()));
  if (!wants) return {};
  if (wants.ptr() != Py_False && call_method(torch, is_grad_enabled).ptr() != Py_False) return {};
  return readable_buffer(torch, tensor);
}

// (torch, a tuple of its tensors and Nones) -> their capsules, or None unless all can be
// read. pybind11's argument handling would take as long as the work.
template <py::object (*buffer_of)(py::handle torch, py::handle tensor)>
PyObject* buffers_of(PyObject*, PyObject* const* arguments, Py_ssize_t count) {
  if (count != 2 || !PyTuple_Check(arguments[1])) {
    return PyErr_Format(PyExc_TypeError, "the arguments must be torch and a tuple");
  }
  const Py_ssize_t size = PyTuple_GET_SIZE(arguments[1]);
  auto buffers = py::reinterpret_steal<py::object>(PyTuple_New(size));
  for (Py_ssize_t i = 0; buffers && i < size; ++i) {
    const py::handle tensor = PyTuple_GET_ITEM(arguments[1], i);
    py::object buffer = tensor.is_none() ? py::none() : buffer_of(arguments[0], tensor);
    if (!buffer) {
      // torch raises for a tensor without memory. An interrupt is no such answer.
      if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return nullptr;
      PyErr_Clear();
      Py_RETURN_NONE;
    }
    PyTuple_SET_ITEM(buffers.ptr(), i, buffer.release().ptr());
  }
  return buffers.release().ptr();
}

}  // namespace

py::object borrowed_capsule(py::handle torch, py::handle tensor) {
  static const ExchangeApi* const api = exchange_api(torch);
  if (!api) {
    return py::reinterpret_steal<py::object>(
        PyObject_CallMethod(torch.ptr(), "to_dlpack", "(O)", tensor.ptr()));
  }
  auto description = std::make_unique<DlpackTensor>();
  if (api->describe(tensor.ptr(), description.get()) != 0) return {};
  const auto destroy = [](PyObject* capsule) { delete dlpack_tensor(capsule); };
  return py::reinterpret_steal<py::object>(
      PyCapsule_New(description.release(), "dltensor", destroy));
}

void bind_tensors(py::module_& module) {
  const auto fast_call = [](auto function) {
    return reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(function));
  };
  static PyMethodDef methods[] = {
      {"readable_buffers", fast_call(buffers_of<readable_buffer>), METH_FASTCALL, nullptr},
      {"plain_buffers", fast_call(buffers_of<plain_buffer>), METH_FASTCALL, nullptr},
      {}};
  if (PyModule_AddFunctions(module.ptr(), methods) != 0) throw py::error_already_set();
}

}  // namespace facedet
