// Moves boxes between memory, where coordinates are adjacent, and vectors of one coordinate each.
#pragma once

#include "boxes/problems.h"
#include "boxes/rule.h"
#include "simd.h"

namespace facedet::FACEDET_ISA {

// Never declare a struct of vectors const. GCC 12 then copies it through the stack, with AVX2 in
// halves that stall each load, and IoU takes several times as long.
template <class T>
using BoxLanes = Box<Vec<T>>;

// AVX2 shuffles two vectors cheaply only within 16 bytes, so it puts lanes in order afterwards.
template <class T>
constexpr bool kShuffleInHalves = kVectorBytes == 32 && sizeof(T) == 4;

template <class T, int Parity>
struct EveryOther {
  static constexpr int source(int lane, int lanes) {
    if (!kShuffleInHalves<T>) return 2 * lane + Parity;
    return (lane & 2 ? lanes : 0) + (lane & 4) + 2 * (lane & 1) + Parity;
  }
};

template <class T>
struct InOrder {
  static constexpr int source(int lane, int) {
    return kShuffleInHalves<T> ? lane / 2 + lane % 2 * 4 : lane;
  }
};

template <class T>
FACEDET_INLINE BoxLanes<T> split_coordinates(const Vec<T> (&packed)[4]) {
  using Even = EveryOther<T, 0>;
  using Odd = EveryOther<T, 1>;
  const Vec<T> xs[] = {shuffle<T, Even>(packed[0], packed[1]),
                       shuffle<T, Even>(packed[2], packed[3])};
  const Vec<T> ys[] = {shuffle<T, Odd>(packed[0], packed[1]),
                       shuffle<T, Odd>(packed[2], packed[3])};
  const auto in_order = [](Vec<T> lanes) { return shuffle<T, InOrder<T>>(lanes, lanes); };
  return {in_order(shuffle<T, Even>(xs[0], xs[1])), in_order(shuffle<T, Even>(ys[0], ys[1])),
          in_order(shuffle<T, Odd>(xs[0], xs[1])), in_order(shuffle<T, Odd>(ys[0], ys[1]))};
}

template <class T>
FACEDET_INLINE BoxLanes<T> load_boxes(const Box<T>* boxes) {
  const T* from = reinterpret_cast<const T*>(boxes);
  constexpr int kStep = kLanes<T>;
  return split_coordinates<T>(
      {load(from), load(from + kStep), load(from + 2 * kStep), load(from + 3 * kStep)});
}

// Reads at most `available` boxes. Lanes beyond them hold empty boxes.
template <class T>
FACEDET_INLINE BoxLanes<T> load_boxes(const Box<T>* boxes, Index available) {
  if (available >= kLanes<T>) return load_boxes(boxes);
  const T* from = reinterpret_cast<const T*>(boxes);
  Vec<T> packed[4];
  FACEDET_UNROLL
  for (int part = 0; part < 4; ++part) {
    const int start = part * kLanes<T>;
    packed[part] = load_first(from + start, lanes_before<T>(4 * available, start));
  }
  return split_coordinates<T>(packed);
}

template <class T>
FACEDET_INLINE BoxLanes<T> splat_box(const Box<T>& box) {
  return {splat(box.x1), splat(box.y1), splat(box.x2), splat(box.y2)};
}

template <class T>
FACEDET_INLINE const Box<T>* as_boxes(const T* coordinates) {
  return reinterpret_cast<const Box<T>*>(coordinates);
}

}  // namespace facedet::FACEDET_ISA
