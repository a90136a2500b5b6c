// One bit for each box, read and written a vector's worth at a time from any position.
#pragma once

#include "scratch.h"
#include "simd.h"

namespace facedet::FACEDET_ISA {

class Flags {
 public:
  Flags(Scratch& scratch, Index count) : words_(scratch.take_zeroed<uint64_t>(count / 64 + 3)) {}

  FACEDET_INLINE bool operator[](Index position) const {
    return words_[position >> 6] >> (position & 63) & 1;
  }

  // Sets position + i for each bit i. The bits must not cross a multiple of 64.
  FACEDET_INLINE void set(Index position, uint64_t bits = 1) {
    words_[position >> 6] |= bits << (position & 63);
  }

  FACEDET_INLINE void set_across_words(Index position, uint64_t bits) {
    set(position, bits);
    words_[(position >> 6) + 1] |= bits >> 1 >> (~position & 63);
  }

  // May lie beyond the count.
  FACEDET_INLINE Index first_clear(Index from) const {
    Index word = from >> 6;
    uint64_t clear = ~words_[word] & (~uint64_t{0} << (from & 63));
    while (clear == 0) clear = ~words_[++word];
    return word * 64 + __builtin_ctzll(clear);
  }

 private:
  uint64_t* words_;
};

}  // namespace facedet::FACEDET_ISA
