#include "graph/layers.h"

#include "conv/conv2d_int8.h"
#include "conv/direct.h"
#include "conv/winograd.h"
#include "kernel_table.h"

namespace facedet::FACEDET_ISA {
namespace {

constexpr double kVectorOpsPerCycle = 2;

// The held input row under the first tap of the range's first row.
Index first_input_row(const Layer& layer, const Operands& operands) {
  return operands.range.first * layer.stride - layer.padding - operands.input.top;
}

class MaxPoolLayer final : public PreparedLayer {
 public:
  explicit MaxPoolLayer(const Layer& layer) : layer_(layer) {
    cycles_per_pixel = double(layer.kernel * layer.kernel) * layer.channels / kLanes<float>;
  }

  void run(const Operands& operands) const override {
    Scratch scratch;
    pool2d<float>({operands.output.image<float>(operands.range), operands.input.held<float>(),
                   tap_table(scratch, operands.range.count, first_input_row(layer_, operands)),
                   tap_table(scratch, operands.output.width, -layer_.padding), true, 1});
  }

 private:
  View<const int32_t, 2> tap_table(Scratch& scratch, Index outputs, Index origin) const {
    int32_t* sources = scratch.take<int32_t>(layer_.kernel * outputs);
    for (Index tap = 0; tap < layer_.kernel; ++tap) {
      for (Index i = 0; i < outputs; ++i) {
        sources[tap * outputs + i] = origin + i * layer_.stride + tap;
      }
    }
    return {sources, {layer_.kernel, outputs}, {outputs, 1}};
  }

  const Layer& layer_;
};

// With images of no pixels, in the layout that the bands have.
ConvProblem<float> conv_problem(const Layer& layer) {
  const Index inputs = layer.weight.size[kIn];
  ConvProblem<float> problem{};
  problem.output = interleaved<float>(nullptr, 1, layer.channels, 0, 0, layer.channels);
  problem.input = interleaved<float>(nullptr, 1, inputs, 0, 0, inputs);
  problem.weight = layer.weight;
  problem.bias = layer.bias;
  problem.rows = problem.columns = {layer.stride, -layer.padding, 1, nullptr};
  problem.activation = layer.residual == kNoLayer ? layer.activation : Activation::kNone;
  problem.threads = 1;
  return problem;
}

// Conv is DirectConv<float> or WinogradConv.
template <class Conv>
class FloatConvLayer final : public PreparedLayer {
 public:
  FloatConvLayer(Storage& storage, const Layer& layer)
      : layer_(layer), problem_(conv_problem(layer)), conv_(problem_, storage) {
    const double filter_size = layer.weight.size[kIn] * layer.kernel * layer.kernel;
    cycles_per_pixel = filter_size * ceil_div(layer.channels, kLanes<float>) / kVectorOpsPerCycle;
  }

  void run(const Operands& operands) const override {
    ConvProblem<float> problem = problem_;
    problem.output = operands.output.image<float>(operands.range);
    problem.input = operands.input.held<float>();
    problem.rows.origin = first_input_row(layer_, operands);
    conv_.run_alone(problem);
    if (operands.residual) add_residual(operands);
  }

 private:
  void add_residual(const Operands& operands) const {
    const Index channels = layer_.channels;
    const int shift = layer_.residual_shift;
    const float floor = layer_.activation == Activation::kRelu ? 0 : -kInfinity<float>;
    for (Index y = operands.range.first; y < operands.range.end(); ++y) {
      float* row = operands.output.row<float>(y);
      const float* residual_row = operands.residual->row<float>(y >> shift);
      for (Index x = 0; x < operands.output.width; ++x) {
        float* __restrict to = row + x * channels;
        const float* from = residual_row + (x >> shift) * channels;
        for (Index c = 0; c < channels; ++c) to[c] = max(to[c] + from[c], floor);
      }
    }
  }

  const Layer& layer_;
  ConvProblem<float> problem_;
  Conv conv_;
};

class Int8ConvLayer final : public PreparedLayer {
 public:
  Int8ConvLayer(Storage& storage, const Layer& layer, int sum_bits)
      : layer_(layer), conv_(storage, layer, sum_bits) {
    const double filter_words = layer.int8.weight.stride[0] / kBytesInWord;
    cycles_per_pixel = filter_words * ceil_div(layer.channels, kLanes<float>) / kVectorOpsPerCycle;
  }

  void run(const Operands& operands) const override {
    layer_.is_output ? run_into<float>(operands) : run_into<uint8_t>(operands);
  }

 private:
  template <class Result>
  void run_into(const Operands& operands) const {
    Int8Residual residual{};
    if (const Rows* rows = operands.residual) {
      const int shift = layer_.residual_shift;
      residual = {rows->held<uint8_t>(), operands.range.first - (rows->top << shift), shift};
    }
    conv_.run(operands.output.image<Result>(operands.range), operands.input.held<uint8_t>(),
              first_input_row(layer_, operands), operands.residual ? &residual : nullptr);
  }

  const Layer& layer_;
  Int8Conv conv_;
};

}  // namespace

const PreparedLayer* prepare_layer(Storage& storage, const Layer& layer, int sum_bits) {
  if (layer.kind == LayerKind::kMaxPool) return storage.create<MaxPoolLayer>(layer);
  if (sum_bits) return storage.create<Int8ConvLayer>(storage, layer, sum_bits);
  if (cells::suits(conv_problem(layer))) {
    return storage.create<FloatConvLayer<WinogradConv>>(storage, layer);
  }
  return storage.create<FloatConvLayer<DirectConv<float>>>(storage, layer);
}

}  // namespace facedet::FACEDET_ISA
