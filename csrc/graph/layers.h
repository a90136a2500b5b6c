// A network's layers, each with its weights packed and its tiles sized once.
#pragma once

#include "graph/bands.h"
#include "storage.h"

namespace facedet::FACEDET_ISA {

// Some rows of a layer's output, and the held rows of what it reads.
struct Operands {
  const Rows &output, &input;
  const Rows* residual;  // or null
  Range range;
};

class PreparedLayer {
 public:
  // On the calling thread.
  virtual void run(const Operands& operands) const = 0;

  double cycles_per_pixel = 0;  // roughly, to choose how many threads share the layer

 protected:
  ~PreparedLayer() = default;
};

// `layer` must outlive the result.
const PreparedLayer* prepare_layer(Storage& storage, const Layer& layer, int sum_bits);

}  // namespace facedet::FACEDET_ISA
