// Convolution, im2col and col2im straight from what the user gave: on a small image, Python's
// checks take longer than the kernel. Each returns None where Python must look at the call first,
// so nothing here explains a fault, and nothing is remembered between calls.
//
// Each takes `like`, which is the input itself, and then the arrays: NumPy's own if `like` is one,
// and otherwise the capsules of readable tensors.
#include <optional>

#include "bindings/batches.h"
#include "bindings/conv.h"
#include "scratch.h"

namespace facedet {
namespace {

// Of a side, a channel count or an option. No product of those below it overflows here.
constexpr Index kLargest = 1 << 15;

bool read_integer(py::handle given, Index minimum, Index& value) {
  if (!PyLong_CheckExact(given.ptr())) return false;
  int overflow;
  value = PyLong_AsLongLongAndOverflow(given.ptr(), &overflow);  // -1 if it overflows
  return value >= minimum && value <= kLargest;
}

// One integer, or the vertical and the horizontal one.
bool read_pair(py::handle given, Index minimum, Index (&pair)[2]) {
  PyObject* object = given.ptr();
  PyObject *first = object, *second = object;
  if (PyTuple_Check(object) || PyList_Check(object)) {
    if (PySequence_Fast_GET_SIZE(object) != 2) return false;
    first = PySequence_Fast_GET_ITEM(object, 0);
    second = PySequence_Fast_GET_ITEM(object, 1);
  }
  return read_integer(first, minimum, pair[0]) && read_integer(second, minimum, pair[1]);
}

// How a kernel slides over an image. Each member has the rows' value, and then the columns'.
struct Window {
  Index kernel[2], dilation[2], stride[2], before[2], after[2], outputs[2];

  bool read(py::handle given_dilation, py::handle given_stride) {
    return read_pair(given_dilation, 1, dilation) && read_pair(given_stride, 1, stride);
  }

  bool read_padding(py::handle given) {
    if (!read_pair(given, 0, before)) return false;
    std::copy_n(before, 2, after);
    return true;
  }

  bool read_named_padding(py::handle name) {
    const bool same = PyUnicode_CompareWithASCIIString(name.ptr(), "same") == 0;
    for (int dim = 0; dim < 2; ++dim) {
      if (same && stride[dim] > 1) return false;
      before[dim] = same ? reach(dim) / 2 : 0;
      after[dim] = same ? reach(dim) - before[dim] : 0;
    }
    return same || PyUnicode_CompareWithASCIIString(name.ptr(), "valid") == 0;
  }

  // Sets `outputs`, unless the kernel exceeds the padded image.
  bool slide_over(const Index* sides) {
    for (int dim = 0; dim < 2; ++dim) {
      const Index room = before[dim] + sides[dim] + after[dim] - reach(dim) - 1;
      if (room < 0) return false;
      outputs[dim] = room / stride[dim] + 1;
    }
    return true;
  }

  Index reach(int dim) const { return (kernel[dim] - 1) * dilation[dim]; }
  Index taps() const { return kernel[0] * kernel[1]; }
  Index count() const { return outputs[0] * outputs[1]; }
  Axis axis(int dim) const { return {stride[dim], -before[dim], dilation[dim], nullptr}; }

  template <class T>
  ColumnsProblem<T> columns_problem(T* patches, const Image<T>& image, int threads) const {
    const Index images = image.size[kBatch], channels = image.size[kChannel];
    return {{patches, {images, channels, kernel[0], kernel[1], outputs[0], outputs[1]}, {}},
            image,
            axis(0),
            axis(1),
            threads};
  }
};

template <class T>
bool is_modest(const View<T, 4>& view) {
  return has_elements(view) && *std::max_element(view.size, view.size + 4) <= kLargest;
}

py::tuple tuple_of(const Index* values, int count) {
  py::tuple tuple(count);
  for (int i = 0; i < count; ++i)
    PyTuple_SET_ITEM(tuple.ptr(), i, py::int_(values[i]).release().ptr());
  return tuple;
}

// torch allocates it, as a tensor made from an array could never be resized.
py::object new_tensor(py::handle like, int rank, const Index* size, const Index* stride) {
  static const py::handle new_empty = PyUnicode_InternFromString("new_empty"),
                          new_empty_strided = PyUnicode_InternFromString("new_empty_strided");
  // torch parses the size 0.2 us sooner by name.
  static const py::handle by_name =
      py::make_tuple(py::handle(PyUnicode_InternFromString("size"))).release();
  const py::tuple sizes = tuple_of(size, rank);
  const py::object strides = stride ? tuple_of(stride, rank) : py::object();
  PyObject* arguments[] = {like.ptr(), sizes.ptr(), strides.ptr()};
  PyObject* tensor = stride
                         ? PyObject_VectorcallMethod(new_empty_strided.ptr(), arguments, 3, nullptr)
                         : PyObject_VectorcallMethod(new_empty.ptr(), arguments, 1, by_name.ptr());
  if (!tensor) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(tensor);
}

// A new array of the kind of `like`, and its view as a batch. It is contiguous unless `stride` is
// given.
template <class T, int Rank>
struct Result {
  Result(py::handle like, bool batched, const Index (&size)[Rank], const Index* stride = nullptr) {
    const int skipped = batched ? 0 : 1, rank = Rank - skipped;
    if (is_numpy(like)) {
      Py_intptr_t sizes[Rank], bytes[Rank];
      for (int dim = 0; dim < Rank; ++dim) {
        sizes[dim] = size[dim];
        bytes[dim] = stride ? stride[dim] * sizeof(T) : 0;
      }
      array = new_array_of<T>(rank, sizes + skipped, stride ? bytes + skipped : nullptr);
      view = batch_of<T, Rank>(array, batched);
      return;
    }
    array = new_tensor(like, rank, size + skipped, stride ? stride + skipped : nullptr);
    static const py::handle torch =
        Py_XNewRef(PyDict_GetItemString(PyImport_GetModuleDict(), "torch"));
    const py::object capsule = borrowed_capsule(torch, array);
    if (!capsule) throw py::error_already_set();
    view = batch_of<T, Rank>(capsule, batched);
    // A function mode decides what torch returns.
    require(std::equal(size, size + Rank, view.size) && (stride || is_contiguous(view)));
  }

  py::object array;
  View<T, Rank> view;
};

// As `is_channels_last` in Python.
template <class T>
bool is_channels_last(const Image<T>& image) {
  const Index* stride = image.stride;
  // Wide, as a dimension of one may have any stride.
  const auto span = [&](ImageDim dim) { return __int128{image.stride[dim]} * image.size[dim]; };
  return stride[kChannel] > 0 && stride[kColumn] >= span(kChannel) &&
         stride[kRow] >= span(kColumn) && stride[kBatch] >= span(kRow) &&
         span(kRow) > stride[kChannel];
}

// Whether the elements are one run of memory, in either of torch's formats.
template <class T>
bool is_dense(const View<T, 4>& weight) {
  View<T, 4> inputs_last = weight;
  std::rotate(inputs_last.size + 1, inputs_last.size + 2, inputs_last.size + 4);
  std::rotate(inputs_last.stride + 1, inputs_last.stride + 2, inputs_last.stride + 4);
  return is_contiguous(weight) || is_contiguous(inputs_last);
}

// In half precision, the weight must be dense.
template <class T>
void convolve(const ConvProblem<T>& problem) {
  const InstructionSet& kernels = active_instruction_set();
  ReleasedGil released;
  if constexpr (kIsHalf<T>) {
    if constexpr (kIsBfloat<T>) {
      if (kernels.conv2d_bfloat16(problem)) return;
    }
    Scratch scratch;
    const auto widened = [&](const T* values, Index count) {
      float* floats = scratch.take<float>(count);
      kernels.widen_half(floats, reinterpret_cast<const int16_t*>(values), count, kIsBfloat<T>);
      return floats;
    };
    HalfConvProblem half{bits_of(problem.output), bits_of(problem.input), kIsBfloat<T>, {}};
    const Index *size = problem.weight.size, filters = problem.output.size[kChannel];
    const Index weights = filters * size[kIn] * size[kTapRow] * size[kTapColumn];
    View<float, 5> weight{widened(problem.weight.data, weights), {}, {}};
    std::copy_n(size, 5, weight.size);
    std::copy_n(problem.weight.stride, 5, weight.stride);
    half.rest = {sized_as(half.output),
                 sized_as(half.input),
                 weight,
                 problem.bias ? widened(problem.bias, filters) : nullptr,
                 nullptr,
                 problem.rows,
                 problem.columns,
                 problem.activation,
                 problem.algorithm,
                 problem.threads};
    kernels.conv2d_half(half);
  } else {
    static_cast<const Kernels<T>&>(kernels).conv2d(problem);
  }
}

py::object try_conv2d(py::handle like, py::handle input, py::handle weight, py::handle bias,
                      py::handle stride, py::handle padding, py::handle dilation,
                      py::handle given_groups, int activation, int algorithm, int threads) {
  return with_batch<4>(input, [&](const auto& images, bool batched) -> py::object {
    using T = std::remove_pointer_t<decltype(images.data)>;
    const auto is_like_input = [&](py::handle array, int rank) {
      return (!is_numpy(like) || is_numpy(array)) && holds<T>(array, rank);
    };
    if (!is_like_input(weight, 4) || !(bias.is_none() || is_like_input(bias, 1))) return py::none();
    const auto filters = view_of<T, 4>(weight);
    const Index outputs = filters.size[0];
    const auto biases = bias.is_none() ? View<T, 1>{nullptr, {outputs}, {1}} : view_of<T, 1>(bias);
    Window window{{filters.size[2], filters.size[3]}, {}, {}, {}, {}, {}};
    Index groups;
    if (!is_modest(images) || !is_modest(filters) || (kIsHalf<T> && !is_dense(filters)) ||
        biases.size[0] != outputs || !is_contiguous(biases) ||
        !read_integer(given_groups, 1, groups) || outputs % groups != 0 ||
        images.size[kChannel] != filters.size[1] * groups || !window.read(dilation, stride) ||
        !(PyUnicode_CheckExact(padding.ptr()) ? window.read_named_padding(padding)
                                              : window.read_padding(padding)) ||
        !window.slide_over(images.size + kRow)) {
      return py::none();
    }
    const auto [rows, columns] = window.outputs;
    const Index channels_last[] = {rows * columns * outputs, 1, columns * outputs, outputs};
    const Result<T, 4> result(
        like, batched, {images.size[kBatch], outputs, rows, columns},
        is_channels_last(images) || is_channels_last(filters) ? channels_last : nullptr);
    convolve<T>({result.view, images, by_group(filters, groups), biases.data, nullptr,
                 window.axis(0), window.axis(1), Activation(activation), Algorithm(algorithm),
                 threads});
    return result.array;
  });
}

std::optional<Window> window_of(py::handle kernel, py::handle dilation, py::handle padding,
                                py::handle stride) {
  Window window;
  const bool is_plain = read_pair(kernel, 1, window.kernel) && window.read(dilation, stride) &&
                        window.read_padding(padding);
  return is_plain ? std::optional(window) : std::nullopt;
}

py::object try_im2col(py::handle like, py::handle input, py::handle kernel, py::handle dilation,
                      py::handle padding, py::handle stride, int threads) {
  return with_batch<4>(input, [&](const auto& images, bool batched) -> py::object {
    using T = std::remove_pointer_t<decltype(images.data)>;
    auto window = window_of(kernel, dilation, padding, stride);
    if (!window || !is_modest(images) || !window->slide_over(images.size + kRow)) return py::none();
    const Index rows = images.size[kChannel] * window->taps();
    const Result<T, 3> result(like, batched, {images.size[kBatch], rows, window->count()});
    run_im2col(window->columns_problem(result.view.data, images, threads));
    return result.array;
  });
}

py::object try_col2im(py::handle like, py::handle input, py::handle output_size, py::handle kernel,
                      py::handle dilation, py::handle padding, py::handle stride, int threads) {
  return with_batch<3>(input, [&](const auto& patches, bool batched) -> py::object {
    using T = std::remove_pointer_t<decltype(patches.data)>;
    auto window = window_of(kernel, dilation, padding, stride);
    Index sides[2];
    if (!window || !read_pair(output_size, 1, sides) || !window->slide_over(sides) ||
        !has_elements(patches) || !is_contiguous(patches) ||
        patches.size[1] % window->taps() != 0 || patches.size[2] != window->count()) {
      return py::none();
    }
    const Index channels = patches.size[1] / window->taps();
    const Result<T, 4> result(like, batched, {patches.size[0], channels, sides[0], sides[1]});
    run_col2im(window->columns_problem(patches.data, result.view, threads));
    return result.array;
  });
}

}  // namespace

void bind_plain_conv(py::module_& module) {
  module.def("try_conv2d", try_conv2d);
  module.def("try_im2col", try_im2col);
  module.def("try_col2im", try_col2im);
}

}  // namespace facedet
