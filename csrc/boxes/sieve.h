// Finds the few vectors of boxes that one box may overlap, without looking at the others.
#pragma once

#include "boxes/similarity.h"
#include "scratch.h"

namespace facedet::FACEDET_ISA {

// Cuts each axis at even steps. For each cut and each vector, one word says which lanes begin
// before the cut, and another which end after it. A box then meets only lanes that are in four such
// words.
template <class T>
class Sieve {
 public:
  // `count` vectors of boxes, whose coordinates are finite.
  Sieve(Scratch& scratch, const Measured<Vec<T>>* vectors, Index count, const Box<T>& bounds)
      : pitch_(round_up(count, kWords)),
        across_(scratch, pitch_, bounds.x1, bounds.x2),
        down_(scratch, pitch_, bounds.y1, bounds.y2) {
    for (Index i = 0; i < count; ++i) {
      across_.add(i, vectors[i].box.x1, vectors[i].box.x2);
      down_.add(i, vectors[i].box.y1, vectors[i].box.y2);
    }
  }

  // Writes the numbers of the vectors that `box` may overlap, and returns how many there are.
  Index sift(const Box<T>& box, int32_t* found) const {
    const int32_t *left = across_.ending_after(box.x1), *right = across_.beginning_before(box.x2);
    const int32_t *top = down_.ending_after(box.y1), *bottom = down_.beginning_before(box.y2);
    Index count = 0;
    for (Index first = 0; first < pitch_; first += 64) {
      uint64_t bits = 0;
      for (Index i = first; i < min(first + 64, pitch_); i += kWords) {
        const auto lanes = load(left + i) & load(right + i) & load(top + i) & load(bottom + i);
        const Vec<float> values = __builtin_convertvector(lanes, Vec<float>);
        bits |= uint64_t{greater_bits<float>(values, Vec<float>{})} << (i - first);
      }
      for (; bits; bits &= bits - 1) found[count++] = first + __builtin_ctzll(bits);
    }
    return count;
  }

 private:
  static constexpr int kCuts = 32, kWords = kLanes<int32_t>;

  class Cuts {
   public:
    Cuts(Scratch& scratch, Index pitch, T low, T high)
        : pitch_(pitch),
          low_(low),
          scale_(kCuts / max(high - low, T{1e-9})),
          before_(scratch.take_zeroed<int32_t>(kCuts * pitch)),
          after_(scratch.take_zeroed<int32_t>(kCuts * pitch)) {}

    void add(Index nth, Vec<T> begins, Vec<T> ends) {
      const Vec<T> first = position(begins), last = position(ends);
      for (int cut = 0; cut < kCuts; ++cut) {
        before_[cut * pitch_ + nth] = greater_bits<T>(splat<T>(cut + 1), first);
        after_[cut * pitch_ + nth] = ~greater_bits<T>(splat<T>(cut), last);
      }
    }

    const int32_t* beginning_before(T end) const { return before_ + int(position(end)) * pitch_; }
    const int32_t* ending_after(T begin) const { return after_ + int(position(begin)) * pitch_; }

   private:
    // It never falls as the coordinate rises, so rounding cannot hide an overlap.
    template <class V>
    V position(V coordinate) const {
      return clamp((coordinate - low_) * scale_, V{}, V{} + T{kCuts - 1});
    }

    Index pitch_;
    T low_, scale_;
    int32_t *before_, *after_;
  };

  Index pitch_;
  Cuts across_, down_;
};

}  // namespace facedet::FACEDET_ISA
