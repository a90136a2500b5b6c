// Decides from the data whether vdpbf16ps gives what float32 multiply-adds would.
#pragma once

#include "conv/panels.h"
#include "scratch.h"
#include "simd_bfloat16.h"
#include "threads.h"

namespace facedet::FACEDET_ISA {

// The range of the biased exponents of some bfloat16 numbers, zeros aside.
class Exponents {
 public:
  FACEDET_INLINE void add_pairs(Vec<float> pairs) {
    const Halves without_sign = Halves(pairs) << 1;
    below_lowest_ = min<Halves>(below_lowest_, without_sign - 1);  // zero wraps round to the top
    highest_ = max(highest_, without_sign);
  }

  void add(const Bfloat16* values, Index count) {
    Exponents found = *this;  // in registers
    Index i = 0;
    for (; i + kLanes<Bfloat16> <= count; i += kLanes<Bfloat16>) {
      Vec<float> pairs;
      __builtin_memcpy(&pairs, values + i, sizeof(pairs));
      found.add_pairs(pairs);
    }
    for (; i < count; i += kLanes<float>) {
      found.add_pairs(load_wide(values + i, lanes_before<float>(count, i)));
    }
    *this = found;
  }

  void add(const Exponents& other) {
    below_lowest_ = min(below_lowest_, other.below_lowest_);
    highest_ = max(highest_, other.highest_);
  }

  // A number with exponent e is a multiple of 2^(e - 134). So where two exponents add up to 142,
  // products and their sums are multiples of 2^-126, and none is subnormal. The numbers must be
  // finite too, because an odd count is paired with a neighbour times zero.
  bool multiply_exactly(const Exponents& other) const {
    const int own = lowest(), others = other.lowest();
    return own > 0 && others > 0 && own + others >= 142 && are_finite() && other.are_finite();
  }

  // Whether they may be added to such sums.
  bool add_exactly() const { return lowest() >= 134 - 126; }

 private:
  using Halves = Vec<uint16_t>;

  int lowest() const {
    uint16_t below = UINT16_MAX;
    for (int lane = 0; lane < kLanes<uint16_t>; ++lane) below = min(below, below_lowest_[lane]);
    return (below + 1) >> 8;
  }

  bool are_finite() const {
    uint16_t highest = 0;
    for (int lane = 0; lane < kLanes<uint16_t>; ++lane) highest = max(highest, highest_[lane]);
    return highest >> 8 != 0xff;
  }

  Halves below_lowest_ = ~Halves{}, highest_{};
};

// Shares `count` elements among threads, and joins what measure(range) returns for each share.
template <class Measure>
Exponents measure_in_parallel(int threads, Index count, Measure measure) {
  constexpr double kElementsPerCycle = 8;
  const int parts = threads_worth(threads, count / kElementsPerCycle);
  Scratch scratch;
  Exponents* found = scratch.take<Exponents>(parts);
  parallel_tasks(parts, parts,
                 [&](Index nth) { found[nth] = measure(part_of(count, parts, nth)); });
  for (int nth = 1; nth < parts; ++nth) found[0].add(found[nth]);
  return found[0];
}

}  // namespace facedet::FACEDET_ISA
