// The overlap of rotated boxes, a vector of pairs at a time. It is computed in doubles, as a float
// cannot place the end of a long, thin box to within its thickness.
//
// In the frame of one box, clamping the other's outline into it gives a closed curve around their
// intersection. The area is the integral of x dy along that curve: one term for each edge, which is
// continuous in the corners. No vertex of the intersection is ever found or sorted.
#pragma once

#include "boxes/similarity.h"
#include "scratch.h"

namespace facedet::FACEDET_ISA {

using Doubles = Vec<double>;
constexpr int kPairs = kLanes<double>;
constexpr double kRadiansPerDegree = 0.017453292519943295;

// The width lies along (cos, -sin) and the height along (sin, cos). A box that can overlap nothing
// has no sides, and an area of 0, or of NaN if it was not finite.
template <class V>
struct Rotated {
  V x, y, half_width, half_height, cos, sin, area;
  V padding;  // to a whole number of vectors
};

using RotatedLanes = Rotated<Doubles>;
constexpr int kPaddedFields = sizeof(Rotated<double>) / sizeof(double);

struct Turn {
  Doubles cos, sin;
};

// Whole quarter turns are taken out in degrees, so they are exact.
FACEDET_INLINE Turn turn_by(Doubles degrees) {
  constexpr double kRounder = 0x1.8p52;  // adding it leaves the nearest integer in the lowest bits
  const Doubles quarters = degrees / 90 + kRounder;
  const Doubles rest = clamp(degrees - 90 * (quarters - kRounder), splat(-90.0), splat(90.0));
  const Doubles angle = rest * kRadiansPerDegree, square = angle * angle;
  // Within 45 degrees, nine terms of each Taylor series reach 2^-53.
  Doubles cos = splat(1.0), sin = cos;
  FACEDET_UNROLL
  for (int power = 16; power > 0; power -= 2) {
    cos = 1 - square * (1.0 / (power * (power - 1))) * cos;
    sin = 1 - square * (1.0 / (power * (power + 1))) * sin;
  }
  sin *= angle;
  const auto odd = (IntVec<double>(quarters) & 1) != 0;
  const Doubles sign = (IntVec<double>(quarters) & 2) != 0 ? splat(-1.0) : splat(1.0);
  return {sign * (odd ? -sin : cos), sign * (odd ? cos : sin)};
}

// `fields_of(lane)` points at a box's five numbers.
template <class FieldsOf>
FACEDET_INLINE RotatedLanes load_rotated(FieldsOf fields_of) {
  const auto field = [&](int nth) {
    Doubles values{};
    FACEDET_UNROLL
    for (int lane = 0; lane < kPairs; ++lane) values[lane] = fields_of(lane)[nth];
    return values;
  };
  const Doubles x = field(0), y = field(1), width = field(2), height = field(3), degrees = field(4);
  const Doubles zero{}, area = width * height;
  const Doubles zero_or_nan = x * 0 + y * 0 + area * 0 + degrees * 0;
  const auto solid = min(width, area) + zero_or_nan > 0;
  Turn turn = turn_by(solid ? degrees : zero);
  return {
      solid ? x : zero, solid ? y : zero, solid ? width * 0.5 : zero, solid ? height * 0.5 : zero,
      turn.cos,         turn.sin,         solid ? area : zero_or_nan, zero};
}

// Lanes beyond the `available` boxes repeat the last one.
FACEDET_INLINE RotatedLanes load_rotated(const double* boxes, Index available) {
  return load_rotated(
      [=](int lane) { return boxes + min<Index>(lane, available - 1) * kRotatedFields; });
}

FACEDET_INLINE void store_rotated(Rotated<double>* to, const RotatedLanes& boxes) {
  for (int first = 0; first < kPaddedFields; first += kPairs) {
    Doubles block[kPairs];
    __builtin_memcpy(block, reinterpret_cast<const Doubles*>(&boxes) + first, sizeof(block));
    transpose<double>(block);
    for (int lane = 0; lane < kPairs; ++lane) {
      store(reinterpret_cast<double*>(to + lane) + first, block[lane]);
    }
  }
}

// `box_of(lane)` points at a stored box.
template <class BoxOf>
FACEDET_INLINE RotatedLanes gather_rotated(BoxOf box_of) {
  Doubles fields[kPaddedFields];
  FACEDET_UNROLL
  for (int first = 0; first < kPaddedFields; first += kPairs) {
    Doubles block[kPairs];
    FACEDET_UNROLL
    for (int lane = 0; lane < kPairs; ++lane) {
      block[lane] = load(reinterpret_cast<const double*>(box_of(lane)) + first);
    }
    transpose<double>(block);
    FACEDET_UNROLL
    for (int i = 0; i < kPairs; ++i) fields[first + i] = block[i];
  }
  return {fields[0], fields[1], fields[2], fields[3], fields[4], fields[5], fields[6], Doubles{}};
}

// An upright box around it, with room for rounding it to T.
template <class T = double, class V>
FACEDET_INLINE Box<V> bounds_of(const Rotated<V>& box) {
  constexpr double kMargin = sizeof(T) == 4 ? 1.2e-7 : 1e-15;
  const V cos = max(box.cos, -box.cos), sin = max(box.sin, -box.sin);
  V across = box.half_width * cos + box.half_height * sin;
  V down = box.half_width * sin + box.half_height * cos;
  across += (across + max(box.x, -box.x)) * kMargin;
  down += (down + max(box.y, -box.y)) * kMargin;
  return {box.x - across, box.y - down, box.x + across, box.y + down};
}

struct Point {
  Doubles x, y;

  FACEDET_INLINE Point operator+(const Point& other) const { return {x + other.x, y + other.y}; }
  FACEDET_INLINE Point operator-(const Point& other) const { return {x - other.x, y - other.y}; }
};

// A box as its centre, and the steps from there to the middle of two of its edges.
struct Outline {
  Point centre, across, down;
};

// Where `box` lies when `frame` is upright and centred on the origin.
FACEDET_INLINE Outline outline_in(const RotatedLanes& frame, const RotatedLanes& box) {
  const Doubles x = box.x - frame.x, y = box.y - frame.y, one = splat(1.0);
  Doubles cos = box.cos * frame.cos + box.sin * frame.sin;
  Doubles sin = box.sin * frame.cos - box.cos * frame.sin;
  // Parallel boxes keep their exact sides, so that a box has an IoU of 1 with itself.
  cos = sin == 0 ? (cos > 0 ? one : -one) : cos;
  sin = cos == 0 ? (sin > 0 ? one : -one) : sin;
  return {{x * frame.cos - y * frame.sin, x * frame.sin + y * frame.cos},
          {box.half_width * cos, -(box.half_width * sin)},
          {box.half_height * sin, box.half_height * cos}};
}

// Twice the integral of x dy along an edge, once it is clamped to within `limit` of the origin.
FACEDET_INLINE Doubles edge_integral(const Point& from, const Point& to, const Point& limit) {
  const Doubles y0 = clamp(from.y, -limit.y, limit.y), y1 = clamp(to.y, -limit.y, limit.y);
  const Doubles slope = ratio(to.x - from.x, to.y - from.y);
  const Doubles x0 = from.x + (y0 - from.y) * slope, x1 = to.x + (y1 - to.y) * slope;
  const Doubles clamped0 = clamp(x0, -limit.x, limit.x), clamped1 = clamp(x1, -limit.x, limit.x);
  const Doubles share_inside = ratio(clamped1 - clamped0, x1 - x0);
  return (y1 - y0) * ((clamped0 + clamped1) + share_inside * ((x0 - clamped0) + (x1 - clamped1)));
}

template <class Mask>
FACEDET_INLINE RotatedLanes choose(Mask first, const RotatedLanes& a, const RotatedLanes& b) {
  return {first ? a.x : b.x,
          first ? a.y : b.y,
          first ? a.half_width : b.half_width,
          first ? a.half_height : b.half_height,
          first ? a.cos : b.cos,
          first ? a.sin : b.sin,
          first ? a.area : b.area,
          Doubles{}};
}

FACEDET_INLINE Doubles shared_area(const RotatedLanes& a, const RotatedLanes& b) {
  // Rounding errors are in proportion to the frame, so the smaller box is the better one.
  const auto a_is_smaller = a.area <= b.area;
  RotatedLanes frame = choose(a_is_smaller, a, b);
  auto [centre, across, down] = outline_in(frame, choose(a_is_smaller, b, a));
  Point limit{frame.half_width, frame.half_height};
  Point corners[] = {centre - across - down, centre + across - down, centre + across + down,
                     centre - across + down};
  Doubles twice{};
  FACEDET_UNROLL
  for (int edge = 0; edge < 4; ++edge) {
    twice += edge_integral(corners[edge], corners[(edge + 1) % 4], limit);
  }
  // For boxes that are apart, the terms cancel but for their rounding.
  constexpr double kNoise = 1e-12;
  const Doubles shared = twice * 0.5;
  return shared > kNoise * frame.area ? min(shared, frame.area) : Doubles{};
}

FACEDET_INLINE Doubles rotated_overlap(const RotatedLanes& a, const RotatedLanes& b,
                                       Metric metric) {
  const Doubles shared = shared_area(a, b);
  return ratio(shared, metric == Metric::kIos ? smaller_area<double>(a.area, b.area)
                                              : (a.area + b.area) - shared);
}

}  // namespace facedet::FACEDET_ISA
