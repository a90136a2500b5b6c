// Where the taps along one axis read.
#pragma once

#include "conv/panels.h"

namespace facedet::FACEDET_ISA {

FACEDET_INLINE Index source_of(const Axis& axis, Index output, Index tap) {
  return axis.origin + output * axis.stride + tap * axis.dilation;
}

// Those of `outputs` for which this tap reads inside an input of the given size.
FACEDET_INLINE Range unpadded(const Axis& axis, Range outputs, Index tap, Index size) {
  const Index start = source_of(axis, outputs.first, tap);
  const Index skipped = min(ceil_div(max<Index>(-start, 0), axis.stride), outputs.count);
  const Index end = min(ceil_div(max<Index>(size - start, 0), axis.stride), outputs.count);
  return {outputs.first + skipped, end - skipped};
}

}  // namespace facedet::FACEDET_ISA
