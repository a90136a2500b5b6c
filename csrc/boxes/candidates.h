// The boxes of one class, as each way of suppressing them takes them.
#pragma once

#include "boxes/lanes.h"

namespace facedet::FACEDET_ISA {

// Some of a problem's boxes, in ascending order of index.
template <class T, class Key>
struct Candidates {
  const NmsProblem<T>& problem;
  const Key* keys;
  const uint32_t* indices;
  Index count;

  FACEDET_INLINE const Box<T>& box(Index index) const {
    return *as_boxes(problem.boxes + index * problem.box_stride);
  }
};

// As `suppress`, for either metric and for rotated boxes. It also writes the problem's leaders.
template <class T, class Key>
Index suppress_with_tree(const Candidates<T, Key>& candidates, int64_t* kept);

}  // namespace facedet::FACEDET_ISA
