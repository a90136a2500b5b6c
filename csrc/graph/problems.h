// What the kernels that run networks are given.
#pragma once

#include "../problems.h"

namespace facedet {

// [rows, columns, RGB]. A stride of 0 makes grey, and -1 turns BGR round.
using Pixels = View<const uint8_t, 3>;

// Each pixel of the result is the mean over a square of `step` pixels of the source, or one.
struct Resampling {
  Index rows, columns;
  double step;
};

// Whole pixels, of which some may lie outside the image. The ends are excluded.
struct Region {
  int32_t left, top, right, bottom;
};

enum class LayerKind {
  kInput,  // a tensor that the caller gives
  kConv,
  kMaxPool,
  kAveragePool,
  kGlobalAveragePool,
  kAffine,         // activation(input * scale + bias + residual)
  kScaleChannels,  // input * gate
  kGatherChannels,
  kPermuteChannels,
  kUpsample,  // repeats each pixel, by the strides
};

// A 32-bit sum takes this many products of bytes at a time.
constexpr int kBytesInWord = 4;
// Without VNNI, the low and the high pair of bytes of each word are first summed in 16 bits, over a
// run of this many words. The weights must be small enough for that, so each such sum has a factor.
constexpr int kShortSumWords = 4;

// A layer of a quantized network, whose activations are unsigned bytes. A channel's result is
// sum * scale + bias + residual * residual_scale: a float, or else rounded and clamped to a byte.
struct Int8Weights {
  View<const int8_t, 4> weight;    // contiguous [outputs, tap rows, tap columns, inputs]
  View<const int16_t, 3> factors;  // for 16-bit sums: contiguous [runs, outputs in 16s, 2]
  const float *scale, *residual_scale;
};

// Stands for the image as a layer's input, and otherwise for no layer.
constexpr int kNoLayer = -1;

// Along one axis. The padding is that before the input: the sizes imply the padding after it.
struct Window {
  Index kernel = 1, stride = 1, padding = 0, dilation = 1;
};

FACEDET_INLINE Axis axis_of(const Window& window) {
  return {window.stride, -window.padding, window.dilation, nullptr};
}

struct ChannelRun {
  int layer;
  Index first, count;
};

// Each kind uses some of the fields.
struct Layer {
  LayerKind kind;
  Index channels;
  bool is_output;
  int input = kNoLayer, residual = kNoLayer, gate = kNoLayer;  // earlier layers
  int residual_shift;  // 1 if the residual has half the resolution
  bool residual_after_activation;
  Window rows, columns;
  Activation activation;
  View<float, 5> weight;  // in a float32 network
  Int8Weights int8;       // in a quantized one
  const float *bias, *scale;
  bool count_padding;  // in an average
  View<const ChannelRun, 1> parts;
  const int32_t* order;  // the input channel of each output channel
};

// Calls visit(position) for each time that the layer reads another.
template <class Visit>
FACEDET_INLINE void for_each_source(const Layer& layer, Visit visit) {
  if (layer.input != kNoLayer) visit(layer.input);
  if (layer.residual != kNoLayer) visit(layer.residual);
  if (layer.gate != kNoLayer) visit(layer.gate);
  for (Index nth = 0; nth < layer.parts.size[0]; ++nth) visit(layer.parts.data[nth].layer);
}

// One size at which the network sees the image. Python's shape inference gives each layer's sides.
struct Level {
  Resampling resampling;        // from the level before, or from the image
  const Index *rows, *columns;  // of each layer's output
};

// Only the first layer reads the image, as RGBX.
constexpr Index kImageChannels = 4;

struct NetworkLayers {
  const Layer* layers;
  int count;
  int sum_bits;                     // 32 or 16 for int8, or 0 for float32
  float input_scale, input_offset;  // in float32, a byte becomes byte * scale + offset
};

// Each instruction set derives its own, which only it can run.
struct PreparedNetwork : NetworkLayers {};

// Runs convolutions and max pools on each level of an image's pyramid. No layer reads an output.
struct ImageProblem {
  const PreparedNetwork* network;
  Pixels image;
  const Level* levels;
  int level_count;
  const View<float, 3>* outputs;  // contiguous [rows, columns, channels], by level and then layer
  Index band_pixels;              // how much of the first level to hold at a time
  int threads;
  double* seconds;  // or null; gains each layer's time, and after them that of making the levels
};

// Runs an image network, whose last layer is its only output, on regions resized to one square.
struct RegionsProblem {
  const PreparedNetwork* network;
  Pixels image;
  const Region* regions;
  Index count;
  Level level;     // the square
  float* outputs;  // contiguous [count, rows, columns, channels]
  int threads;
};

// Runs any layers in float32 on a batch.
struct TensorProblem {
  const PreparedNetwork* network;
  const Index *rows, *columns;  // of each layer's output
  const Image<float>* tensors;  // for each layer; only those of inputs and outputs are used
  Index images;
  int threads;
};

// As PreparedNetwork, for one call.
struct TensorPlan {};

}  // namespace facedet
