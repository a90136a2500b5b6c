// The formulas of IoU and its penalised forms. V is a vector, or a Dual of one for the gradient.
#pragma once

#include "boxes/lanes.h"
#include "threads.h"

namespace facedet::FACEDET_ISA {

// Boxes with what the formulas need of each one alone.
template <class V>
struct Measured {
  Box<V> box;
  V size, angle;
};

template <class T>
FACEDET_INLINE T aspect_angle(T width, T height) {
  if (width == 0) return 0;
  if constexpr (sizeof(T) == 4) return __builtin_atanf(width / height);
  return __builtin_atan(width / height);
}

template <IouKind Kind, class V>
FACEDET_INLINE Measured<V> measure(const Box<V>& box) {
  Measured<V> result{box, area(box), {}};
  if constexpr (Kind == IouKind::kComplete) {
    const V width = box.x2 - box.x1, height = box.y2 - box.y1;
    for (unsigned lane = 0; lane < sizeof(V) / sizeof(width[0]); ++lane) {
      result.angle[lane] = aspect_angle(width[lane], height[lane]);
    }
  }
  return result;
}

template <IouKind Kind, class T>
FACEDET_INLINE Measured<Vec<T>> splat_measured(const Box<T>& box) {
  const T angle = Kind == IouKind::kComplete ? aspect_angle(box.x2 - box.x1, box.y2 - box.y1) : 0;
  return {splat_box(box), splat(area(box)), splat(angle)};
}

template <class V>
FACEDET_INLINE V ratio(V numerator, V denominator) {
  return numerator / (denominator == 0 ? V{} + 1 : denominator);
}

template <class V>
FACEDET_INLINE V without_gradient(V value) {
  return value;
}

// Unless `Guarded`, the caller knows that no union is zero.
template <IouKind Kind, bool Guarded = true, class V, class T>
FACEDET_INLINE V similarity(const Measured<V>& first, const Measured<V>& second, T eps,
                            V zero = V{}) {
  const Box<V>&a = first.box, &b = second.box;
  const V shared = intersection(a, b, zero), united = (first.size + second.size) - shared;
  if constexpr (Kind == IouKind::kIos)
    return ratio(shared, smaller_area<T>(first.size, second.size));
  if constexpr (!Guarded) return shared / united;
  const V iou = ratio(shared, united);
  if constexpr (Kind == IouKind::kIou) return iou;

  const V width = greater(greater(a.x2, b.x2) - lesser(a.x1, b.x1), zero);
  const V height = greater(greater(a.y2, b.y2) - lesser(a.y1, b.y1), zero);
  if constexpr (Kind == IouKind::kGeneralized) {
    return iou - ratio(width * height - united, width * height);
  }
  const V dx = (a.x1 + a.x2) * T{0.5} - (b.x1 + b.x2) * T{0.5};
  const V dy = (a.y1 + a.y2) * T{0.5} - (b.y1 + b.y2) * T{0.5};
  const V distance_iou = iou - ratio(dx * dx + dy * dy, width * width + height * height + eps);
  if constexpr (Kind == IouKind::kDistance) return distance_iou;

  constexpr T kFourOverPiSquared = 0.4052847345693511;
  const V turn = first.angle - second.angle, aspect = turn * turn * kFourOverPiSquared;
  return distance_iou -
         without_gradient(ratio(aspect, (zero + T{1}) - iou + aspect + eps)) * aspect;
}

// Shares the rows among threads, calling body(image, begin, end) on ranges within one image.
template <class T, template <class> class Problem, class Body>
void for_each_row_range(const Problem<T>& problem, double cycles_per_vector, Body body) {
  const Index height = problem.boxes1.size[1], rows = problem.boxes1.size[0] * height;
  const double vectors = double(rows) * (problem.aligned ? 1 : problem.boxes2.size[1]) / kLanes<T>;
  parallel_for(threads_worth(problem.threads, vectors * cycles_per_vector), rows,
               [&](Index begin, Index end) {
                 for (Index image = begin / height; image * height < end; ++image) {
                   body(image, max<Index>(begin - image * height, 0),
                        min(end - image * height, height));
                 }
               });
}

// Calls body with the kind as a compile-time constant.
template <class Body>
void with_kind(IouKind kind, Body body) {
  switch (kind) {
    case IouKind::kIou:
      return body(std::integral_constant<IouKind, IouKind::kIou>{});
    case IouKind::kGeneralized:
      return body(std::integral_constant<IouKind, IouKind::kGeneralized>{});
    case IouKind::kDistance:
      return body(std::integral_constant<IouKind, IouKind::kDistance>{});
    case IouKind::kComplete:
      return body(std::integral_constant<IouKind, IouKind::kComplete>{});
    case IouKind::kIos:
      return body(std::integral_constant<IouKind, IouKind::kIos>{});
  }
}

}  // namespace facedet::FACEDET_ISA
