#include <pybind11/stl.h>

#include <algorithm>
#include <optional>

#include "bindings/batches.h"
#include "bindings/box_formats.h"
#include "boxes/problems.h"
#include "scratch.h"
#include "threads.h"

namespace facedet {
namespace {

constexpr Index kMaxBoxes = Index{1} << 30;

template <class T, class... Size>
py::array new_array(Size... sizes) {
  Py_intptr_t shape[] = {sizes...};
  return new_array_of<T>(sizeof...(sizes), shape);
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

// [N, 5] boxes of any usual dtype as doubles, in a batch of one. Empty for anything else.
std::optional<View<const double, 3>> rotated_boxes(Scratch& scratch, py::handle boxes) {
  const auto read = [&](auto zero) -> std::optional<View<const double, 3>> {
    using T = decltype(zero);
    if (!holds<T>(boxes, 2)) return std::nullopt;
    const auto given = batch_of<T, 3>(boxes, false);
    const Index count = given.size[1];
    if (given.size[2] != kRotatedFields || count == 0 || count > kMaxBoxes) return std::nullopt;
    return {
        {values_as<double>(scratch, given), {1, count, kRotatedFields}, {0, kRotatedFields, 1}}};
  };
  if (const auto floats = with_float_type_of(boxes, 2, read)) return floats;
  return holds<int32_t>(boxes, 2) ? read(int32_t{}) : read(int64_t{});
}

// As try_nms, for "cxcywhr".
py::object try_rotated_box_iou(py::handle boxes1, py::handle boxes2, int threads) {
  Scratch scratch;
  const auto first = rotated_boxes(scratch, boxes1), second = rotated_boxes(scratch, boxes2);
  if (!first || !second) return py::none();
  const auto run = [&](auto zero) -> py::object {
    using T = decltype(zero);
    py::array out = new_array<T>(first->size[1], second->size[1]);
    without_gil(static_cast<const Kernels<T>&>(active_instruction_set()).rotated_box_iou,
                RotatedIouProblem<T>{static_cast<T*>(out.mutable_data()), *first, *second,
                                     Metric::kIou, false, threads});
    return out;
  };
  return holds<double>(boxes1, 2) || holds<double>(boxes2, 2) ? run(double{}) : run(float{});
}

// As try_nms, between two different formats that are both upright or both rotated.
py::object try_box_convert(py::handle boxes, int source, int target, int threads) {
  const Format from = Format(source), to = Format(target);
  const bool rotated = from >= Format::kXywhr;
  if (from == to || rotated != (to >= Format::kXywhr)) return py::none();
  return with_batch<3>(boxes, [&](const auto& given, bool batched) -> py::object {
    using Given = std::remove_pointer_t<decltype(given.data)>;
    using T = std::conditional_t<kIsHalf<Given>, float, Given>;
    // The result is a NumPy array, and NumPy has no bfloat16.
    if (kIsBfloat<Given> || given.size[2] != fields_of(from)) return py::none();
    py::array out = batched ? new_array<Given>(given.size[0], given.size[1], fields_of(to))
                            : new_array<Given>(given.size[1], fields_of(to));
    Scratch scratch;
    const Index count = given.size[0] * given.size[1];
    const T* values = values_as<T>(scratch, given);
    T* converted =
        kIsHalf<Given> ? scratch.take<T>(out.size()) : static_cast<T*>(out.mutable_data());
    if (rotated) {
      constexpr double kBoxCycles = 30;
      ReleasedGil released;
      parallel_for(threads_worth(threads, kBoxCycles * count), count, [&](Index begin, Index end) {
        convert_rotated(converted + begin * fields_of(to), values + begin * fields_of(from),
                        end - begin, from, to);
      });
    } else {
      convert_upright(converted, values, count, from, to);
    }
    if constexpr (kIsHalf<Given>) {
      active_instruction_set().narrow_half(static_cast<int16_t*>(out.mutable_data()), converted,
                                           out.size(), kIsBfloat<Given>);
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
  module.def("try_rotated_box_iou", try_rotated_box_iou);
  module.def("try_box_convert", try_box_convert);
  module.def("box_iou", box_iou);
  module.def("box_iou_grad", box_iou_grad);
  module.def("rotated_box_iou", rotated_box_iou);
  module.def("rotated_box_iou_grad", rotated_box_iou_grad);
  module.def("merge_boxes", merge_boxes);
  module.def("match_boxes", match_boxes);
}

}  // namespace facedet
