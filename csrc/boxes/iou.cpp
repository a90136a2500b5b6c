// IoU and its penalised forms, as matrices and as aligned pairs, and the best match of each box.
#include "boxes/lanes.h"
#include "kernel_table.h"
#include "scratch.h"
#include "threads.h"

namespace facedet::FACEDET_ISA {
namespace {

// A vector of boxes with what the formulas need of each one alone.
template <class T>
struct Operand {
  BoxLanes<T> box;
  Vec<T> size, angle;
};

template <class T>
FACEDET_INLINE T aspect_angle(T width, T height) {
  if (width == 0) return 0;
  if constexpr (sizeof(T) == 4) return __builtin_atanf(width / height);
  return __builtin_atan(width / height);
}

template <IouKind Kind, class T>
FACEDET_INLINE Operand<T> operand(const BoxLanes<T>& box) {
  Operand<T> result{box, area(box), {}};
  if constexpr (Kind == IouKind::kComplete) {
    const Vec<T> width = box.x2 - box.x1, height = box.y2 - box.y1;
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      result.angle[lane] = aspect_angle<T>(width[lane], height[lane]);
    }
  }
  return result;
}

template <IouKind Kind, class T>
FACEDET_INLINE Operand<T> splat_operand(const Box<T>& box) {
  const T angle = Kind == IouKind::kComplete ? aspect_angle(box.x2 - box.x1, box.y2 - box.y1) : 0;
  return {splat_box(box), splat(area(box)), splat(angle)};
}

template <class V>
FACEDET_INLINE V ratio(V numerator, V denominator) {
  return numerator / (denominator == 0 ? V{} + 1 : denominator);
}

template <IouKind Kind, class T>
FACEDET_INLINE Vec<T> similarity(const Operand<T>& first, const Operand<T>& second, T eps) {
  using V = Vec<T>;
  const BoxLanes<T>&a = first.box, &b = second.box;
  const V shared = intersection(a, b), united = (first.size + second.size) - shared;
  const V iou = ratio(shared, united);
  if constexpr (Kind == IouKind::kIou) return iou;

  const V width = max(max(a.x2, b.x2) - min(a.x1, b.x1), V{});
  const V height = max(max(a.y2, b.y2) - min(a.y1, b.y1), V{});
  if constexpr (Kind == IouKind::kGeneralized) {
    return iou - ratio(width * height - united, width * height);
  }
  const V dx = (a.x1 + a.x2) * T{0.5} - (b.x1 + b.x2) * T{0.5};
  const V dy = (a.y1 + a.y2) * T{0.5} - (b.y1 + b.y2) * T{0.5};
  const V distance_iou = iou - ratio(dx * dx + dy * dy, width * width + height * height + eps);
  if constexpr (Kind == IouKind::kDistance) return distance_iou;

  constexpr T kFourOverPiSquared = 0.4052847345693511;
  const V turn = first.angle - second.angle, aspect = kFourOverPiSquared * (turn * turn);
  return distance_iou - ratio(aspect, 1 - iou + aspect + eps) * aspect;
}

template <IouKind Kind, class T>
void fill_pairs(T* out, const Box<T>* first, const Box<T>* second, Index count, T eps) {
  for (Index i = 0; i < count; i += kLanes<T>) {
    const Vec<T> value = similarity<Kind>(operand<Kind, T>(load_boxes(first + i, count - i)),
                                          operand<Kind, T>(load_boxes(second + i, count - i)), eps);
    store_first(out + i, value, lanes_before<T>(count, i));
  }
}

// For at most half a vector of columns: each vector holds several whole rows.
template <IouKind Kind, class T>
void fill_narrow(T* out, const Box<T>* rows, Index row_count, const Box<T>* columns, int width,
                 T eps) {
  const auto spread = [](const Operand<T>& from, IntVec<T> lanes) {
    const auto pick = [&](Vec<T> value) { return permute<T>(value, lanes); };
    const BoxLanes<T> box{pick(from.box.x1), pick(from.box.y1), pick(from.box.x2),
                          pick(from.box.y2)};
    return Operand<T>{box, pick(from.size), pick(from.angle)};
  };
  IntVec<T> row_of_lane[kLanes<T> / 2] = {};
  Operand<T> column_lanes[kLanes<T> / 2];
  const Operand<T> all_columns = operand<Kind, T>(load_boxes(columns, width));
  for (int part = 0; part < width; ++part) {
    const IntVec<T> cell = lane_numbers<T>() + part * kLanes<T>;
    row_of_lane[part] = cell / width;
    column_lanes[part] = spread(all_columns, cell - row_of_lane[part] * width);
  }
  for (Index row = 0; row < row_count; row += kLanes<T>) {
    const Operand<T> block = operand<Kind, T>(load_boxes(rows + row, row_count - row));
    for (int part = 0; part < width; ++part) {
      const Index at = row * width + part * kLanes<T>;
      const Vec<T> value =
          similarity<Kind>(spread(block, row_of_lane[part]), column_lanes[part], eps);
      store_first(out + at, value, lanes_before<T>(row_count * width, at));
    }
  }
}

template <IouKind Kind, class T>
void fill_matrix(T* out, Index pitch, const Box<T>* rows, Index row_count, const Box<T>* columns,
                 Index width, T eps) {
  constexpr int kStep = kLanes<T>;
  if (pitch <= kStep / 2) return fill_narrow<Kind>(out, rows, row_count, columns, width, eps);
  constexpr Index kStrip = 1024;  // its operands stay in the L1 cache
  Scratch scratch;
  Operand<T>* strip = scratch.take<Operand<T>>(ceil_div(min(width, kStrip), kStep));
  for (Index left = 0; left < width; left += kStrip) {
    const Index count = min(kStrip, width - left), whole = count / kStep;
    for (Index i = 0; i < count; i += kStep) {
      strip[i / kStep] = operand<Kind, T>(load_boxes(columns + left + i, count - i));
    }
    for (Index row = 0; row < row_count; ++row) {
      const Operand<T> box = splat_operand<Kind>(rows[row]);
      T* to = out + row * pitch + left;
      for (Index i = 0; i < whole; ++i) store(to + i * kStep, similarity<Kind>(box, strip[i], eps));
      if (count % kStep) {
        store_first(to + whole * kStep, similarity<Kind>(box, strip[whole], eps), count % kStep);
      }
    }
  }
}

template <IouKind Kind, class T>
void fill(const IouProblem<T>& problem) {
  const Index images = problem.boxes1.size[0], height = problem.boxes1.size[1];
  const Index width = problem.aligned ? 1 : problem.boxes2.size[1];
  const int threads = threads_worth(problem.threads, 6.0 * images * height * width / kLanes<T>);
  // A few long rows are shared out by columns, so that no thread prepares them all.
  const bool by_columns = images == 1 && height < 16 * threads && width > 64 * height;
  parallel_for(threads, by_columns ? width : images * height, [&](Index begin, Index end) {
    if (by_columns) {
      return fill_matrix<Kind>(problem.out + begin, width, as_boxes(problem.boxes1.data), height,
                               as_boxes(problem.boxes2.data) + begin, end - begin, problem.eps);
    }
    while (begin < end) {
      const Index image = begin / height, row = begin % height;
      const Index count = min(height - row, end - begin);
      const Box<T>* first = as_boxes(problem.boxes1.data + image * problem.boxes1.stride[0]) + row;
      const Box<T>* second = as_boxes(problem.boxes2.data + image * problem.boxes2.stride[0]);
      T* out = problem.out + begin * width;
      if (problem.aligned) {
        fill_pairs<Kind>(out, first, second + row, count, problem.eps);
      } else {
        fill_matrix<Kind>(out, width, first, count, second, width, problem.eps);
      }
      begin += count;
    }
  });
}

}  // namespace

template <class T>
void box_iou(const IouProblem<T>& problem) {
  if (problem.boxes2.size[1] == 0) return;
  switch (problem.kind) {
    case IouKind::kIou:
      return fill<IouKind::kIou>(problem);
    case IouKind::kGeneralized:
      return fill<IouKind::kGeneralized>(problem);
    case IouKind::kDistance:
      return fill<IouKind::kDistance>(problem);
    case IouKind::kComplete:
      return fill<IouKind::kComplete>(problem);
  }
}

template <class T>
void match_boxes(const MatchProblem<T>& problem) {
  const Index count = problem.candidate_count, blocks = ceil_div(count, kLanes<T>);
  const int threads = threads_worth(problem.threads, 6.0 * blocks * (problem.truth_count + 4));
  parallel_for(threads, blocks, [&](Index begin, Index end) {
    for (Index first = begin * kLanes<T>; first < end * kLanes<T>; first += kLanes<T>) {
      const BoxLanes<T> candidates =
          load_boxes(as_boxes(problem.candidates) + first, count - first);
      Vec<T> best{};
      IntVec<T> best_index{};
      for (SameSizeInt<T> i = 0; i < problem.truth_count; ++i) {
        const Vec<T> iou = overlap(candidates, splat_box(as_boxes(problem.truth)[i]));
        best_index = iou > best ? splat(i) : best_index;
        best = max(iou, best);
      }
      const int lanes = lanes_before<T>(count, first);
      store_first(problem.best_iou + first, best, lanes);
      for (int lane = 0; lane < lanes; ++lane) problem.best_index[first + lane] = best_index[lane];
    }
  });
}

template void box_iou(const IouProblem<float>&);
template void box_iou(const IouProblem<double>&);
template void match_boxes(const MatchProblem<float>&);
template void match_boxes(const MatchProblem<double>&);

}  // namespace facedet::FACEDET_ISA
