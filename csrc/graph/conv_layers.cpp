#include "conv/conv2d_int8.h"
#include "conv/depthwise.h"
#include "conv/direct.h"
#include "conv/winograd.h"
#include "graph/layers.h"

namespace facedet::FACEDET_ISA {
namespace {

constexpr double kVectorOpsPerCycle = 2;

// With images of no pixels, in the layout that `Rows` has.
ConvProblem<float> conv_problem(const Layer& layer) {
  const Index inputs = layer.weight.size[kGroup] * layer.weight.size[kIn];
  ConvProblem<float> problem{};
  problem.output = interleaved<float>(nullptr, 1, layer.channels, 0, 0, layer.channels);
  problem.input = interleaved<float>(nullptr, 1, inputs, 0, 0, inputs);
  problem.weight = layer.weight;
  problem.bias = layer.bias;
  problem.rows = axis_of(layer.rows);
  problem.columns = axis_of(layer.columns);
  problem.activation = layer.activation;
  problem.threads = 1;
  return problem;
}

// Conv is DirectConv<float>, DepthwiseConv, WinogradConv or GuardedWinogradConv.
template <class Conv>
class FloatConvLayer final : public PreparedLayer {
 public:
  FloatConvLayer(Storage& storage, const Layer& layer)
      : layer_(layer),
        problem_(conv_problem(layer)),
        panels_(layer.weight.size),
        conv_(problem_, storage) {
    constexpr Index kEpilogueSteps = 8;
    const double steps = panels_.taps * layer.weight.size[kIn] + kEpilogueSteps;
    cycles_per_pixel = steps * ceil_div(layer.channels, kLanes<float>) / kVectorOpsPerCycle;
    slice_count = panels_.count;
    if (std::is_same_v<Conv, WinogradConv> || std::is_same_v<Conv, GuardedWinogradConv>) {
      row_alignment = cells::kCell;
    }
  }

  void run(const Operands& operands) const override {
    ConvProblem<float> problem = problem_;
    problem.output = operands.output.view<float>(operands.images, operands.rows);
    problem.input = operands.input.held<float>(operands.images);
    problem.rows.origin = first_input_row(layer_, operands);
    if (layer_.residual == kNoLayer) return conv_.run_alone(problem, operands.slices);

    if (layer_.residual_shift == 0 && !layer_.residual_after_activation) {
      const Rows& residual = operands.values[layer_.residual];
      problem.residual = residual.view<float>(operands.images, operands.rows).data;
      if (residual.width == operands.output.width) return conv_.run_alone(problem, operands.slices);
      problem.residual = nullptr;
    }
    const bool activates_last = !layer_.residual_after_activation;
    if (activates_last) problem.activation = {};
    conv_.run_alone(problem, operands.slices);
    apply_epilogue(layer_, operands, operands.output, panels_.outputs_of(operands.slices), nullptr,
                   nullptr, activates_last ? layer_.activation : Activation{});
  }

  const Conv& conv() const { return conv_; }

 private:
  const Layer& layer_;
  ConvProblem<float> problem_;
  Panels<float> panels_;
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
    const bool has_residual = layer_.residual != kNoLayer;
    Int8Residual residual{};
    if (has_residual) {
      const Rows& rows = operands.values[layer_.residual];
      const int shift = layer_.residual_shift;
      residual = {rows.held<uint8_t>(operands.images), operands.rows.first - (rows.top << shift),
                  shift};
    }
    conv_.run(operands.output.view<Result>(operands.images, operands.rows),
              operands.input.held<uint8_t>(operands.images), first_input_row(layer_, operands),
              has_residual ? &residual : nullptr);
  }

  const Layer& layer_;
  Int8Conv conv_;
};

}  // namespace

const PreparedLayer* prepare_float_conv(Storage& storage, const Layer& layer, Algorithm algorithm) {
  if (algorithm == Algorithm::kWinograd) {
    return storage.create<FloatConvLayer<WinogradConv>>(storage, layer);
  }
  if (algorithm == Algorithm::kAuto) {
    const auto* guarded = storage.create<FloatConvLayer<GuardedWinogradConv>>(storage, layer);
    if (guarded->conv().trusts_its_weights()) return guarded;
  }
  if (DepthwiseConv::suits(conv_problem(layer))) {
    return storage.create<FloatConvLayer<DepthwiseConv>>(storage, layer);
  }
  return storage.create<FloatConvLayer<DirectConv<float>>>(storage, layer);
}

const PreparedLayer* prepare_int8_conv(Storage& storage, const Layer& layer, int sum_bits) {
  return storage.create<Int8ConvLayer>(storage, layer, sum_bits);
}

bool suits_winograd(const Layer& layer) { return cells::suits(conv_problem(layer)); }

bool prepared_winograd_pays(const Layer& layer, Index images, Index rows, Index columns) {
  ConvProblem<float> problem = conv_problem(layer);
  if (!cells::suits(problem)) return false;
  problem.output =
      interleaved<float>(nullptr, images, layer.channels, rows, columns, layer.channels);
  // A vector of weights takes as long to come from memory as this many multiply-adds.
  constexpr Index kFetchCost = 16;
  const double products = cells::kPoints * max(cells::cell_count(problem.output), kFetchCost);
  return products + cells::transform_cost(problem) < 0.9 * cells::direct_cost(problem);
}

}  // namespace facedet::FACEDET_ISA
