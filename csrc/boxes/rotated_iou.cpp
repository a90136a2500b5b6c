// The overlap of rotated boxes, as matrices and as aligned pairs, and its gradient.
#include "boxes/rotated.h"
#include "kernel_table.h"

namespace facedet::FACEDET_ISA {
namespace {

constexpr Index kWordBits = 64;

// Where each lane of a vector of pairs belongs: its row, and its element of the result.
struct Places {
  const Index *rows, *elements;
  int count;
};

// Boxes that are ready to be gathered, and their bounds. Rounding those to floats keeps their
// order, so it hides no overlap.
class Strip {
 public:
  Strip(Scratch& scratch, Index room)
      : boxes(scratch.take<Rotated<double>>(round_up(room, kPairs))) {
    for (float*& side : sides_) side = scratch.take_zeroed<float>(round_up(room, kWordBits));
  }

  void fill(const double* from, Index count) {
    for (Index i = 0; i < count; i += kPairs) {
      RotatedLanes lanes = load_rotated(from + i * kRotatedFields, count - i);
      store_rotated(boxes + i, lanes);
      BoxLanes<double> box = bounds_of(lanes);
      // A box that is not finite meets every other, so that its results are NaN.
      const Doubles extra = lanes.area == lanes.area ? Doubles{} : splat(kInfinity<double>);
      Doubles sides[] = {box.x1 - extra, box.y1 - extra, box.x2 + extra, box.y2 + extra};
      for (int side = 0; side < 4; ++side) {
        store(sides_[side] + i, __builtin_convertvector(sides[side], Vec<float, kPairs>));
      }
    }
  }

  FACEDET_INLINE Box<float> bounds(Index box) const {
    return {sides_[0][box], sides_[1][box], sides_[2][box], sides_[3][box]};
  }

  FACEDET_INLINE BoxLanes<float> bounds_from(Index first) const {
    return {load(sides_[0] + first), load(sides_[1] + first), load(sides_[2] + first),
            load(sides_[3] + first)};
  }

  Rotated<double>* const boxes;

 private:
  float* sides_[4];
};

// Packs the pairs whose bounds meet into whole vectors, and calls visit(first, second, places).
template <class Visit>
void for_each_near_pair(const Strip& rows, Index height, const Strip& columns, Index width,
                        Index first_row, Index first_element, Index pitch, Visit& visit) {
  constexpr Index kQueued = 128;
  int32_t row_of[kQueued + 2 * kPairs], column_of[kQueued + 2 * kPairs];
  Index queued = 0;
  const auto flush = [&] {
    for (int i = 0; i < kPairs; ++i) row_of[queued + i] = column_of[queued + i] = 0;
    for (Index at = 0; at < queued; at += kPairs) {
      Index row_numbers[kPairs], elements[kPairs];
      for (int lane = 0; lane < kPairs; ++lane) {
        row_numbers[lane] = first_row + row_of[at + lane];
        elements[lane] = first_element + row_of[at + lane] * pitch + column_of[at + lane];
      }
      visit(gather_rotated([&](int lane) { return rows.boxes + row_of[at + lane]; }),
            gather_rotated([&](int lane) { return columns.boxes + column_of[at + lane]; }),
            Places{row_numbers, elements, lanes_before<double>(queued, at)});
    }
    queued = 0;
  };
  for (Index row = 0; row < height; ++row) {
    BoxLanes<float> box = splat_box(rows.bounds(row));
    for (Index left = 0; left < width; left += kWordBits) {
      uint64_t apart = width - left < kWordBits ? ~uint64_t{0} << (width - left) : 0;
      FACEDET_UNROLL
      for (Index i = 0; i < kWordBits; i += kLanes<float>) {
        BoxLanes<float> other = columns.bounds_from(left + i);
        const Vec<float> gap = max(max(other.x1 - box.x2, box.x1 - other.x2),
                                   max(other.y1 - box.y2, box.y1 - other.y2));
        apart |= uint64_t{greater_bits<float>(gap, Vec<float>{})} << i;
      }
      for (uint64_t near = ~apart; near; near &= near - 1) {
        row_of[queued] = row;
        column_of[queued] = left + __builtin_ctzll(near);
        if (++queued == kQueued) flush();
      }
    }
  }
  flush();
}

// Calls start(first_element, count) on each run of a matrix, and later visit(first, second, places)
// on the pairs that may overlap. Each row stays with one
// thread, which visits its pairs in order.
template <class T, class Start, class Visit>
void for_each_pair(const RotatedIouProblem<T>& problem, Start start, Visit visit) {
  constexpr Index kStripRows = 64;
  const Index height = problem.boxes1.size[1], width = problem.boxes2.size[1];
  const double cycles = problem.aligned ? 80 * kLanes<T> : 10;
  for_each_row_range(problem, cycles, [&](Index image, Index begin, Index end) {
    const double* first = problem.boxes1.data + image * problem.boxes1.stride[0];
    const double* second = problem.boxes2.data + image * problem.boxes2.stride[0];
    if (problem.aligned) {
      for (Index i = begin; i < end; i += kPairs) {
        const int count = lanes_before<double>(end, i);
        Index rows[kPairs];
        for (int lane = 0; lane < kPairs; ++lane) rows[lane] = image * height + i + lane;
        visit(load_rotated(first + i * kRotatedFields, count),
              load_rotated(second + i * kRotatedFields, count), Places{rows, rows, count});
      }
      return;
    }
    // A strip of columns stays in the second-level cache.
    const Index strip_width = min<Index>(width, 4096);
    Scratch scratch;
    Strip rows(scratch, kStripRows), columns(scratch, strip_width);
    for (Index left = 0; left < width; left += strip_width) {
      const Index column_count = min(strip_width, width - left);
      columns.fill(second + left * kRotatedFields, column_count);
      for (Index top = begin; top < end; top += kStripRows) {
        const Index row_count = min(kStripRows, end - top), first_row = image * height + top;
        rows.fill(first + top * kRotatedFields, row_count);
        for (Index row = 0; row < row_count; ++row) {
          start((first_row + row) * width + left, column_count);
        }
        for_each_near_pair(rows, row_count, columns, column_count, first_row,
                           first_row * width + left, width, visit);
      }
    }
  });
}

// The integrals of 1 and of t over the part of `middle + t * step`, for t from -1 to 1, that is
// within `limit` of the origin.
struct PartInside {
  Doubles length, moment;
};

FACEDET_INLINE PartInside part_inside(const Point& middle, const Point& step, const Point& limit) {
  const Doubles zero{}, one = splat(1.0);
  Doubles low = -one, high = one, weight = one;
  const auto clip = [&](Doubles position, Doubles speed, Doubles bound) {
    const Doubles enters = ratio(-bound - position, speed), leaves = ratio(bound - position, speed);
    low = speed == 0 ? low : max(low, min(enters, leaves));
    high = speed == 0 ? high : min(high, max(enters, leaves));
    // An edge that lies on the other box's counts half, as equal operands of a minimum do in torch.
    const Doubles distance = magnitude<double>(position);
    weight *= speed != 0 || distance < bound ? one : distance == bound ? one * 0.5 : zero;
  };
  clip(middle.x, step.x, limit.x);
  clip(middle.y, step.y, limit.y);
  const Doubles length = weight * max(high - low, zero);
  return {length, length > 0 ? length * (high + low) * 0.5 : zero};
}

// The derivatives of the overlap by the five numbers of `box`. The intersection grows by what the
// box's edges sweep, where they are inside the other box.
FACEDET_INLINE void overlap_slopes(const RotatedLanes& box, const RotatedLanes& other,
                                   Metric metric, Doubles (&slopes)[kRotatedFields]) {
  auto [centre, across, down] = outline_in(other, box);
  Point limit{other.half_width, other.half_height};
  PartInside right = part_inside(centre + across, down, limit);
  PartInside left = part_inside(centre - across, down, limit);
  PartInside bottom = part_inside(centre + down, across, limit);
  PartInside top = part_inside(centre - down, across, limit);
  const Doubles half_width = box.half_width, half_height = box.half_height;
  const Doubles by_across = half_height * (right.length - left.length);
  const Doubles by_down = half_width * (bottom.length - top.length);
  const Doubles by_radian = half_height * half_height * (right.moment - left.moment) -
                            half_width * half_width * (bottom.moment - top.moment);

  const Doubles shared = shared_area(box, other), zero{}, one = splat(1.0);
  Doubles by_shared, by_area;
  if (metric == Metric::kIos) {
    const Doubles own_share = box.area < other.area ? one : box.area == other.area ? one / 2 : zero;
    by_shared = ratio(one, smaller_area<double>(box.area, other.area));
    by_area = -own_share * (shared * by_shared) * by_shared;
  } else {
    const Doubles inverse = ratio(one, (box.area + other.area) - shared);
    by_area = -(shared * inverse) * inverse;
    by_shared = inverse - by_area;
  }
  slopes[0] = by_shared * (by_across * box.cos + by_down * box.sin);
  slopes[1] = by_shared * (by_down * box.cos - by_across * box.sin);
  slopes[2] = half_height * (by_shared * 0.5 * (right.length + left.length) + 2 * by_area);
  slopes[3] = half_width * (by_shared * 0.5 * (bottom.length + top.length) + 2 * by_area);
  slopes[4] = by_shared * by_radian * kRadiansPerDegree;
  for (Doubles& slope : slopes) slope = shared > 0 ? slope : zero;
}

}  // namespace

template <class T>
void rotated_box_iou(const RotatedIouProblem<T>& problem) {
  T* result = problem.result;
  for_each_pair(
      problem,
      [=](Index first, Index count) { __builtin_memset(result + first, 0, count * sizeof(T)); },
      [&](const RotatedLanes& first, const RotatedLanes& second, Places places)
          __attribute__((always_inline)) {
            const Doubles values = rotated_overlap(first, second, problem.metric);
            for (int lane = 0; lane < places.count; ++lane)
              result[places.elements[lane]] = values[lane];
          });
}

template <class T>
void rotated_box_iou_grad(const RotatedIouProblem<T>& problem, double* grad_boxes1) {
  const Index rows = problem.boxes1.size[0] * problem.boxes1.size[1];
  __builtin_memset(grad_boxes1, 0, rows * kRotatedFields * sizeof(double));
  for_each_pair(
      problem, [](Index, Index) {},
      [&](const RotatedLanes& first, const RotatedLanes& second, Places places) {
        Doubles slopes[kRotatedFields];
        overlap_slopes(first, second, problem.metric, slopes);
        for (int lane = 0; lane < places.count; ++lane) {
          double* sums = grad_boxes1 + places.rows[lane] * kRotatedFields;
          const double weight = problem.result[places.elements[lane]];
          for (int field = 0; field < kRotatedFields; ++field)
            sums[field] += weight * slopes[field][lane];
        }
      });
}

template void rotated_box_iou(const RotatedIouProblem<float>&);
template void rotated_box_iou(const RotatedIouProblem<double>&);
template void rotated_box_iou_grad(const RotatedIouProblem<float>&, double*);
template void rotated_box_iou_grad(const RotatedIouProblem<double>&, double*);

}  // namespace facedet::FACEDET_ISA
