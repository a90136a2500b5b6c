#include <pybind11/stl.h>

#include <algorithm>
#include <optional>

#include "bindings/arrays.h"
#include "boxes/problems.h"
#include "scratch.h"
#include "threads.h"

namespace facedet {
namespace {

constexpr Index kMaxBoxes = Index{1} << 30;

// py::array's constructors allocate vectors, which shows in a call of a microsecond.
template <class T, class... Size>
py::array new_array(Size... sizes) {
  auto& numpy = py::detail::npy_api::get();
  Py_intptr_t shape[] = {sizes...};
  PyObject* array =
      numpy.PyArray_NewFromDescr_(numpy.PyArray_Type_, py::dtype::of<T>().release().ptr(),
                                  sizeof...(sizes), shape, nullptr, nullptr, 0, nullptr);
  if (!array) throw py::error_already_set();
  return py::reinterpret_steal<py::array>(array);
}

template <class T>
py::array copy_to_array(const T* values, Index count) {
  py::array result = new_array<T>(count);
  std::copy_n(values, count, static_cast<T*>(result.mutable_data()));
  return result;
}

// Scores of either float type, with their strides. Empty if `object` is neither.
template <int Rank>
struct Scores {
  static std::optional<Scores> of(py::handle object) {
    if (holds<float>(object, Rank)) return Scores(view_of<const float, Rank>(object));
    if (holds<double>(object, Rank)) return Scores(view_of<const double, Rank>(object));
    return std::nullopt;
  }

  template <class S>
  explicit Scores(const View<const S, Rank>& view)
      : data(reinterpret_cast<const char*>(view.data)),
        images(view.size[0]),
        count(view.size[Rank - 1]),
        image_bytes(view.stride[0] * Index{sizeof(S)}),
        stride(view.stride[Rank - 1]),
        is_double(sizeof(S) == 8) {}

  const char* data;
  Index images, count, image_bytes, stride;
  bool is_double;
};

// The plain call, straight from what the user gave. None means that Python must look at it first.
py::object try_nms(py::handle boxes, py::handle scores, py::handle iou_threshold, int threads) {
  const auto given = Scores<1>::of(scores);
  if (!given || !PyFloat_Check(iou_threshold.ptr())) return py::none();
  const double threshold = PyFloat_AS_DOUBLE(iou_threshold.ptr());
  return with_kernels_for(boxes, 2, [&](auto zero, const auto& kernels) -> py::object {
    using T = decltype(zero);
    if (!holds<T>(boxes, 2) || !(threshold >= 0)) return py::none();
    const auto view = view_of<const T, 2>(boxes);
    const Index count = view.size[0];
    if (view.size[1] != 4 || view.stride[1] != 1 || count != given->count || count > kMaxBoxes) {
      return py::none();
    }
    const NmsProblem<T> problem{
        view.data, view.stride[0], given->data, given->stride, given->is_double, nullptr, count,
        threshold, false,          0,           count,         threads};
    Scratch scratch;
    int64_t* kept = scratch.take<int64_t>(count);
    return copy_to_array(kept, without_gil(kernels.nms, problem, kept));
  });
}

void padded_nms(py::handle indices, py::handle counts, py::handle boxes, py::handle scores,
                py::handle classes, double iou_threshold, std::optional<double> score_threshold,
                int metric, int threads) {
  with_kernels_for(boxes, 3, [&](auto zero, const auto& kernels) {
    using T = decltype(zero);
    const auto view = contiguous_view_of<const T, 3>(boxes);
    const auto kept = contiguous_view_of<int64_t, 2>(indices);
    const auto kept_counts = contiguous_view_of<int64_t, 1>(counts);
    const auto given = Scores<2>::of(scores);
    const Index images = view.size[0], count = view.size[1], max_output = kept.size[1];
    const Index fields = view.size[2];
    const bool rotated = fields == kRotatedFields && std::is_same_v<T, double>;
    require((fields == 4 || rotated) && count <= kMaxBoxes && iou_threshold >= 0 && given &&
            given->images == images && given->count == count && kept.size[0] == images &&
            kept_counts.size[0] == images);
    const int64_t* labels = nullptr;
    if (!classes.is_none()) {
      const auto label_view = contiguous_view_of<const int64_t, 2>(classes);
      require(label_view.size[0] == images && label_view.size[1] == count);
      labels = label_view.data;
    }
    ReleasedGil released;
    parallel_for(threads_worth(threads, 60.0 * images * count), images,
                 [&](Index begin, Index end) {
                   for (Index image = begin; image < end; ++image) {
                     const NmsProblem<T> problem{view.data + image * count * fields,
                                                 fields,
                                                 given->data + image * given->image_bytes,
                                                 given->stride,
                                                 given->is_double,
                                                 labels ? labels + image * count : nullptr,
                                                 count,
                                                 iou_threshold,
                                                 score_threshold.has_value(),
                                                 score_threshold.value_or(0),
                                                 max_output,
                                                 images == 1 ? threads : 1,
                                                 Metric(metric),
                                                 rotated};
                     int64_t* row = kept.data + image * max_output;
                     kept_counts.data[image] = kernels.nms(problem, row);
                     std::fill(row + kept_counts.data[image], row + max_output, -1);
                   }
                 });
  });
}

// Returns the merged boxes, the indices of their leaders, and each box's group.
py::tuple merge_boxes(py::handle boxes, py::handle scores, py::handle classes, double iou_threshold,
                      int metric, bool weighted) {
  return with_kernels_for(boxes, 2, [&](auto zero, const auto& kernels) -> py::tuple {
    using T = decltype(zero);
    const auto view = contiguous_view_of<const T, 2>(boxes);
    const auto given = Scores<1>::of(scores);
    const Index count = view.size[0];
    require(view.size[1] == 4 && count <= kMaxBoxes && iou_threshold >= 0 && given &&
            given->count == count);
    const int64_t* labels = nullptr;
    if (!classes.is_none()) {
      const auto label_view = contiguous_view_of<const int64_t, 1>(classes);
      require(label_view.size[0] == count);
      labels = label_view.data;
    }
    const NmsProblem<T> nms{view.data, 4,     given->data,   given->stride, given->is_double,
                            labels,    count, iou_threshold, false,         0,
                            count,     1,     Metric(metric)};
    Scratch scratch;
    py::array groups = new_array<int64_t>(count);
    const MergeProblem<T> problem{nms, weighted, scratch.take<T>(4 * count),
                                  scratch.take<int64_t>(count),
                                  static_cast<int64_t*>(groups.mutable_data())};
    const Index found = without_gil(kernels.merge_boxes, problem);
    py::array merged = new_array<T>(found, Index{4});
    std::copy_n(problem.merged, 4 * found, static_cast<T*>(merged.mutable_data()));
    return py::make_tuple(merged, copy_to_array(problem.kept, found), groups);
  });
}

py::tuple soft_nms(py::handle boxes, py::handle scores, bool gaussian, double sigma,
                   double iou_threshold, double score_threshold) {
  return with_kernels_for(boxes, 2, [&](auto zero, const auto& kernels) -> py::tuple {
    using T = decltype(zero);
    const auto view = contiguous_view_of<const T, 2>(boxes);
    const auto score_view = contiguous_view_of<const T, 1>(scores);
    const Index count = view.size[0];
    require(view.size[1] == 4 && score_view.size[0] == count && count <= kMaxBoxes && sigma > 0 &&
            iou_threshold >= 0 && score_threshold >= 0);
    const SoftNmsProblem<T> problem{view.data, score_view.data, count,          gaussian,
                                    sigma,     iou_threshold,   score_threshold};
    Scratch scratch;
    int64_t* kept = scratch.take<int64_t>(count);
    T* kept_scores = scratch.take<T>(count);
    const Index found = without_gil(kernels.soft_nms, problem, kept, kept_scores);
    return py::make_tuple(copy_to_array(kept, found), copy_to_array(kept_scores, found));
  });
}

// [B, N, fields], or [N, fields] as a batch of one.
template <class T>
View<const T, 3> box_batch(py::handle boxes, int rank, Index fields = 4) {
  View<const T, 3> batch;
  if (rank == 2) {
    const auto view = view_of<const T, 2>(boxes);
    batch = {view.data, {1, view.size[0], view.size[1]}, {0, view.stride[0], view.stride[1]}};
  } else {
    batch = view_of<const T, 3>(boxes);
  }
  require(batch.size[2] == fields && is_contiguous(batch, 1));
  return batch;
}

// `result` is [B, N, M], or [B, N] when aligned.
template <class T, class Boxes>
T* result_data(py::handle result, const Boxes& first, const Boxes& second, bool aligned) {
  const auto checked_data = [&](const auto& view, Index columns) {
    require(view.size[0] == first.size[0] && view.size[0] == second.size[0] &&
            view.size[1] == first.size[1] && view.size[columns] == second.size[1]);
    return view.data;
  };
  return aligned ? checked_data(contiguous_view_of<T, 2>(result), 1)
                 : checked_data(contiguous_view_of<T, 3>(result), 2);
}

template <class T>
IouProblem<T> iou_problem(py::handle result, py::handle boxes1, py::handle boxes2, int kind,
                          bool aligned, double eps, int threads) {
  const auto first = box_batch<T>(boxes1, 3), second = box_batch<T>(boxes2, 3);
  T* data = result_data<T>(result, first, second, aligned);
  return {data, first, second, IouKind(kind), aligned, T(eps), threads};
}

template <class T>
RotatedIouProblem<T> rotated_iou_problem(py::handle result, py::handle boxes1, py::handle boxes2,
                                         int metric, bool aligned, int threads) {
  const auto first = box_batch<double>(boxes1, 3, kRotatedFields);
  const auto second = box_batch<double>(boxes2, 3, kRotatedFields);
  T* data = result_data<T>(result, first, second, aligned);
  return {data, first, second, Metric(metric), aligned, threads};
}

void box_iou(py::handle out, py::handle boxes1, py::handle boxes2, int kind, bool aligned,
             double eps, int threads) {
  with_kernels_for(boxes1, 3, [&](auto zero, const auto& kernels) {
    without_gil(kernels.box_iou,
                iou_problem<decltype(zero)>(out, boxes1, boxes2, kind, aligned, eps, threads));
  });
}

void box_iou_grad(py::handle out, py::handle grad, py::handle boxes1, py::handle boxes2, int kind,
                  bool aligned, double eps, int threads) {
  with_kernels_for(boxes1, 3, [&](auto zero, const auto& kernels) {
    using T = decltype(zero);
    const IouProblem<T> problem = iou_problem<T>(grad, boxes1, boxes2, kind, aligned, eps, threads);
    const auto view = contiguous_view_of<T, 3>(out);
    require(std::equal(view.size, view.size + 3, problem.boxes1.size));
    without_gil(kernels.box_iou_grad, problem, view.data);
  });
}

void rotated_box_iou(py::handle out, py::handle boxes1, py::handle boxes2, int metric, bool aligned,
                     int threads) {
  with_kernels_for(out, aligned ? 2 : 3, [&](auto zero, const auto& kernels) {
    using T = decltype(zero);
    without_gil(kernels.rotated_box_iou,
                rotated_iou_problem<T>(out, boxes1, boxes2, metric, aligned, threads));
  });
}

void rotated_box_iou_grad(py::handle out, py::handle grad, py::handle boxes1, py::handle boxes2,
                          int metric, bool aligned, int threads) {
  with_kernels_for(grad, aligned ? 2 : 3, [&](auto zero, const auto& kernels) {
    using T = decltype(zero);
    const auto problem = rotated_iou_problem<T>(grad, boxes1, boxes2, metric, aligned, threads);
    const auto view = contiguous_view_of<double, 3>(out);
    require(std::equal(view.size, view.size + 3, problem.boxes1.size));
    without_gil(kernels.rotated_box_iou_grad, problem, view.data);
  });
}

// As try_nms.
py::object try_box_iou(py::handle boxes1, py::handle boxes2, int threads) {
  return with_kernels_for(boxes1, 2, [&](auto zero, const auto& kernels) -> py::object {
    using T = decltype(zero);
    for (const py::handle boxes : {boxes1, boxes2}) {
      if (!holds<T>(boxes, 2)) return py::none();
      const auto view = view_of<const T, 2>(boxes);
      if (view.size[1] != 4 || !is_contiguous(view)) return py::none();
    }
    const auto first = box_batch<T>(boxes1, 2), second = box_batch<T>(boxes2, 2);
    py::array out = new_array<T>(first.size[1], second.size[1]);
    without_gil(kernels.box_iou, IouProblem<T>{static_cast<T*>(out.mutable_data()), first, second,
                                               IouKind::kIou, false, 0, threads});
    return out;
  });
}

// As try_nms. The formats are numbered xyxy, xywh, cxcywh.
py::object try_box_convert(py::handle boxes, int source, int target, int /*threads*/) {
  return with_kernels_for(boxes, 2, [&](auto zero, const auto&) -> py::object {
    using T = decltype(zero);
    if (!holds<T>(boxes, 2)) return py::none();
    const auto [data, size, stride] = view_of<const T, 2>(boxes);
    if (size[1] != 4) return py::none();
    py::array out = new_array<T>(size[0], Index{4});
    T* to = static_cast<T*>(out.mutable_data());
    for (Index i = 0; i < size[0]; ++i) {
      for (int axis = 0; axis < 2; ++axis) {
        const T* from = data + i * stride[0] + axis * stride[1];
        const T a = from[0], b = from[2 * stride[1]];
        const T low = source == 2 ? a - b / 2 : a;
        const T high = source == 0 ? b : source == 1 ? a + b : a + b / 2;
        to[4 * i + axis] = target == 2 ? (low + high) / 2 : low;
        to[4 * i + axis + 2] = target == 0 ? high : high - low;
      }
    }
    return out;
  });
}

void match_boxes(py::handle index, py::handle iou, py::handle candidates, py::handle truth,
                 int threads) {
  with_kernels_for(candidates, 2, [&](auto zero, const auto& kernels) {
    using T = decltype(zero);
    const auto first = box_batch<T>(candidates, 2), second = box_batch<T>(truth, 2);
    const auto best_index = contiguous_view_of<int64_t, 1>(index);
    const auto best_iou = contiguous_view_of<T, 1>(iou);
    const Index count = first.size[1];
    require(best_index.size[0] == count && best_iou.size[0] == count &&
            second.size[1] <= kMaxBoxes);
    without_gil(kernels.match_boxes, MatchProblem<T>{best_index.data, best_iou.data, first.data,
                                                     second.data, count, second.size[1], threads});
  });
}

}  // namespace

void bind_boxes(py::module_& module) {
  module.attr("MAX_BOXES") = kMaxBoxes;
  module.def("try_nms", try_nms);
  module.def("padded_nms", padded_nms);
  module.def("soft_nms", soft_nms);
  module.def("try_box_iou", try_box_iou);
  module.def("try_box_convert", try_box_convert);
  module.def("box_iou", box_iou);
  module.def("box_iou_grad", box_iou_grad);
  module.def("rotated_box_iou", rotated_box_iou);
  module.def("rotated_box_iou_grad", rotated_box_iou_grad);
  module.def("merge_boxes", merge_boxes);
  module.def("match_boxes", match_boxes);
}

}  // namespace facedet
