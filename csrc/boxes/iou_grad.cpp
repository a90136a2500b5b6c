// The gradient of the IoU formulas, by running them on dual numbers.
#include "boxes/similarity.h"
#include "kernel_table.h"
#include "scratch.h"
#include "threads.h"

namespace facedet::FACEDET_ISA {
namespace {

// A value, with its derivatives by the four coordinates of the first box.
template <class T>
struct Dual {
  using V = Vec<T>;
  V value, slope[4];

  static FACEDET_INLINE Dual chain(V value, V by_a, const Dual& a, V by_b, const Dual& b) {
    Dual result{value, {}};
    for (int i = 0; i < 4; ++i) result.slope[i] = by_a * a.slope[i] + by_b * b.slope[i];
    return result;
  }

  // As torch does: equal operands share the gradient, but a value at its bound gets none.
  static FACEDET_INLINE Dual pick(V value, const Dual& a, const Dual& b) {
    const V share = a.value == b.value ? splat<T>(0.5) : value == a.value ? splat<T>(1) : V{};
    const V of_a = b.is_bound && a.value == b.value ? V{} : share;
    return chain(value, of_a, a, 1 - of_a, b);
  }

  friend Dual operator+(const Dual& a, const Dual& b) {
    return chain(a.value + b.value, splat<T>(1), a, splat<T>(1), b);
  }
  friend Dual operator-(const Dual& a, const Dual& b) {
    return chain(a.value - b.value, splat<T>(1), a, splat<T>(-1), b);
  }
  friend Dual operator*(const Dual& a, const Dual& b) {
    return chain(a.value * b.value, b.value, a, a.value, b);
  }
  friend Dual operator+(const Dual& a, T b) { return a + Dual{splat(b), {}}; }
  friend Dual operator*(const Dual& a, T b) { return a * Dual{splat(b), {}}; }
  friend Dual lesser(Dual a, Dual b) { return pick(min(a.value, b.value), a, b); }
  friend Dual greater(Dual a, Dual b) { return pick(max(a.value, b.value), a, b); }
  friend Dual without_gradient(Dual a) { return {a.value, {}}; }

  friend Dual ratio(Dual a, Dual b) {
    const V inverse = ratio(splat<T>(1), b.value), quotient = a.value * inverse;
    return chain(quotient, inverse, a, b.value == 0 ? V{} : -quotient * inverse, b);
  }

  bool is_bound = false;
};

template <class T>
FACEDET_INLINE Measured<Dual<T>> constant(const Measured<Vec<T>>& given) {
  const BoxLanes<T>& box = given.box;
  return {{{box.x1, {}}, {box.y1, {}}, {box.x2, {}}, {box.y2, {}}},
          {given.size, {}},
          {given.angle, {}}};
}

template <class T>
FACEDET_INLINE Measured<Dual<T>> variable(const Measured<Vec<T>>& given) {
  Measured<Dual<T>> result = constant<T>(given);
  Box<Dual<T>>& box = result.box;
  box.x1.slope[0] = box.y1.slope[1] = box.x2.slope[2] = box.y2.slope[3] = splat<T>(1);
  result.size = area(box);
  const Dual<T> width = box.x2 - box.x1, height = box.y2 - box.y1;
  const Vec<T> squared = width.value * width.value + height.value * height.value;
  result.angle = Dual<T>::chain(given.angle, ratio(height.value, squared), width,
                                ratio(-width.value, squared), height);
  return result;
}

// Adds the slopes of these pairs, each times its element of `grad`, to `sums`.
template <IouKind Kind, class T>
FACEDET_INLINE void add_slopes(Vec<T> (&sums)[4], const Measured<Dual<T>>& first,
                               const Measured<Vec<T>>& second, const T* grad, int lanes, T eps) {
  const Dual<T> result = similarity<Kind>(first, constant<T>(second), eps, Dual<T>{{}, {}, true});
  const Vec<T> weight = load_first(grad, lanes);
  for (int i = 0; i < 4; ++i) sums[i] += lane_numbers<T>() < lanes ? weight * result.slope[i] : 0;
}

template <IouKind Kind, class T>
__attribute__((flatten)) void pull_back(const IouProblem<T>& problem, T* out, Index image,
                                        Index begin, Index end) {
  constexpr int kStep = kLanes<T>;
  const Index height = problem.boxes1.size[1], width = problem.boxes2.size[1];
  const Box<T>* first = as_boxes(problem.boxes1.data + image * problem.boxes1.stride[0]);
  const Box<T>* second = as_boxes(problem.boxes2.data + image * problem.boxes2.stride[0]);
  out += image * height * 4;
  if (problem.aligned) {
    for (Index row = begin; row < end; row += kStep) {
      const int lanes = lanes_before<T>(end, row);
      Vec<T> sums[4] = {};
      add_slopes<Kind>(sums, variable<T>(measure<Kind>(load_boxes(first + row, lanes))),
                       measure<Kind>(load_boxes(second + row, lanes)),
                       problem.result + image * height + row, lanes, problem.eps);
      for (int i = 0; i < 4 * lanes; ++i) out[4 * row + i] = sums[i % 4][i / 4];
    }
    return;
  }
  Scratch scratch;
  auto* columns = scratch.take<Measured<Vec<T>>>(ceil_div(width, kStep));
  for (Index i = 0; i < width; i += kStep) {
    columns[i / kStep] = measure<Kind>(load_boxes(second + i, width - i));
  }
  for (Index row = begin; row < end; ++row) {
    Measured<Dual<T>> box = variable<T>(splat_measured<Kind>(first[row]));
    const T* grad = problem.result + (image * height + row) * width;
    Vec<T> sums[4] = {};
    for (Index i = 0; i < width; i += kStep) {
      add_slopes<Kind>(sums, box, columns[i / kStep], grad + i, lanes_before<T>(width, i),
                       problem.eps);
    }
    for (int i = 0; i < 4; ++i) {
      T total = 0;
      for (int lane = 0; lane < kStep; ++lane) total += sums[i][lane];
      out[4 * row + i] = total;
    }
  }
}

}  // namespace

template <class T>
void box_iou_grad(const IouProblem<T>& problem, T* grad_boxes1) {
  with_kind(problem.kind, [&](auto kind) {
    for_each_row_range(problem, 100, [&](Index image, Index begin, Index end) {
      pull_back<decltype(kind)::value>(problem, grad_boxes1, image, begin, end);
    });
  });
}

template void box_iou_grad(const IouProblem<float>&, float*);
template void box_iou_grad(const IouProblem<double>&, double*);

}  // namespace facedet::FACEDET_ISA
