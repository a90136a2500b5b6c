// A network's layers, each with its weights packed and its tiles sized once.
#pragma once

#include "graph/problems.h"
#include "graph/rows.h"
#include "storage.h"

namespace facedet::FACEDET_ISA {

// Part of a layer's output, and what it reads.
struct Operands {
  const Rows* values;  // each layer's output, by its position in the network
  const Rows &output, &input;
  Range images, rows;
  Range slices;  // of the output's channels
};

class PreparedLayer {
 public:
  // On the calling thread.
  virtual void run(const Operands& operands) const = 0;

  double cycles_per_pixel = 0;  // roughly, to choose how many threads share the layer
  Index slice_count = 1;        // its channels can be computed in this many slices
  Index row_alignment = 1;      // ranges of rows should start at its multiples

 protected:
  ~PreparedLayer() = default;
};

// In these, `layer` must outlive the result.

// kAuto is Winograd's method with its guard, and kWinograd without. Both need `suits_winograd`.
const PreparedLayer* prepare_float_conv(Storage& storage, const Layer& layer, Algorithm algorithm);
const PreparedLayer* prepare_int8_conv(Storage& storage, const Layer& layer, int sum_bits);
// Any kind but kConv and kInput.
const PreparedLayer* prepare_weightless(Storage& storage, const Layer& layer);

bool suits_winograd(const Layer& layer);
// Whether it beats direct sums on this much output at a time, with the weights coming from memory.
bool prepared_winograd_pays(const Layer& layer, Index images, Index rows, Index columns);

// to = activation(from * scale + bias + residual) for `channels` of the operands' pixels, with the
// layer's residual and activation. `scale` and `bias` may be null.
void apply_epilogue(const Layer& layer, const Operands& operands, const Rows& from, Range channels,
                    const float* scale, const float* bias, Activation activation);

// The held input row under the first tap of the operands' first row.
FACEDET_INLINE Index first_input_row(const Layer& layer, const Operands& operands) {
  return rows_under(layer.rows, operands.rows).first - operands.input.top;
}

}  // namespace facedet::FACEDET_ISA
