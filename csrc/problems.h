// What each kernel is given: plain data that the bindings fill in. Strides count elements.
#pragma once

#include <cstdint>

#define FACEDET_INLINE inline __attribute__((always_inline))

namespace facedet {

using Index = int64_t;

template <class T, int Rank>
struct View {
  T* data;
  Index size[Rank];
  Index stride[Rank];
};

// Tap k of output o reads the input at origin + o * stride + k * dilation, or at
// table[k * outputs + o] if there is a table. A position outside the input is padding.
struct Axis {
  Index stride, origin, dilation;
  const int32_t* table;
};

enum class Activation { kNone, kRelu, kRelu6, kLeakyRelu, kHardswish, kSilu, kSigmoid };

// Images are viewed in this order, whatever their layout in memory.
enum ImageDim { kBatch, kChannel, kRow, kColumn };
enum WeightDim { kGroup, kOut, kIn, kTapRow, kTapColumn };

template <class T>
using Image = View<T, 4>;

template <class T>
FACEDET_INLINE bool has_adjacent_channels(const Image<T>& image) {
  return image.stride[kChannel] == 1 || image.size[kChannel] == 1;
}

// kAuto takes Winograd's method where it is faster and the data show it to be safe, and kWinograd
// wherever it is faster.
enum class Algorithm { kDirect, kAuto, kWinograd };

// The weight gradient takes the same problem: it reads `output` and writes `weight`.
template <class T>
struct ConvProblem {
  Image<T> output, input;
  View<T, 5> weight;
  const T* bias;  // contiguous, or null
  Axis rows, columns;
  Activation activation;
  Algorithm algorithm;
  int threads;
};

struct HalfConvProblem {
  Image<int16_t> output, input;  // the bits of float16 or bfloat16 numbers
  bool is_bfloat;
  ConvProblem<float> rest;  // but for its images; with no tables
};

template <class T>
struct ColumnsProblem {
  View<T, 6> patches;  // contiguous [B, C, KH, KW, OH, OW]
  Image<T> image;
  Axis rows, columns;
  int threads;
};

template <class T>
struct PoolProblem {
  Image<T> output, input;                          // both with adjacent channels
  View<const int32_t, 2> row_table, column_table;  // contiguous [taps, outputs]
  bool take_max;                                   // or else the sum
  int threads;
};

// [rows, columns, RGB]. A stride of 0 makes grey, and -1 turns BGR round.
using Pixels = View<const uint8_t, 3>;

// Each pixel of the result is the mean over a square of `step` pixels of the source, or one.
struct Resampling {
  Index rows, columns;
  double step;
};

enum class LayerKind { kConv, kMaxPool };

// A 32-bit sum takes this many products of bytes at a time.
constexpr int kBytesInWord = 4;
// Without VNNI, the low and the high pair of bytes of each word are first summed in 16 bits, over a
// run of this many words. The weights must be small enough for that, so each such sum has a factor.
constexpr int kShortSumWords = 4;

// A layer of a quantized network, whose activations are unsigned bytes. A channel's result is
// sum * scale + bias + residual * residual_scale: a float, or else rounded and clamped to a byte.
struct Int8Weights {
  View<const int8_t, 4> weight;    // contiguous [outputs, tap rows, tap columns, inputs]
  View<const int16_t, 3> factors;  // for 16-bit sums: contiguous [runs, outputs in eights, 2]
  const float *scale, *residual_scale;
};

// Stands for the image as a layer's input, and for no layer as its residual.
constexpr int kNoLayer = -1;

struct Layer {
  LayerKind kind;
  int input, residual;  // earlier layers
  int residual_shift;   // 1 if the residual has half the resolution
  Index channels, kernel, stride, padding;
  Activation activation;  // after the residual is added
  bool is_output;         // kept whole, as floats, and read by no layer
  View<float, 5> weight;  // in a float32 network
  Int8Weights int8;       // in a quantized one
  const float* bias;
};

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

// Runs the layers on each level of a pyramid.
struct NetworkProblem {
  const PreparedNetwork* network;
  Pixels image;
  const Level* levels;
  int level_count;
  const View<float, 3>* outputs;  // contiguous [rows, columns, channels], by level and then layer
  Index band_pixels;              // how much of the first level to hold at a time
  int threads;
  double* seconds;  // or null; gains each layer's time, and after them that of making the levels
};

// Cell (y, x) of a head is at (centre + x * stride, centre + y * stride) in the image.
struct HeadGeometry {
  float stride, centre;
  float unit_side;        // of a box whose logarithm is 0
  float lowest, highest;  // the heights of the faces that this head answers for
};

// A cell holds a logit, its box's centre and sides, and then any number of extra channels.
constexpr int kBoxChannels = 4, kFirstExtraChannel = 1 + kBoxChannels;

// An extra channel is taken as it is, or as a position from the box's centre, in the box's sides.
enum class Decoding { kPlain, kBoxX, kBoxY };

struct HeadLayout {
  float logit_gain, logit_shift;  // a score is sigmoid(logit_gain * logit + logit_shift)
  const Decoding* extras;
  int extra_count;
};

struct FacesProblem {
  const View<float, 3>* heads;  // contiguous [rows, columns, channels]
  const HeadGeometry* geometry;
  int head_count;
  HeadLayout layout;
  float width, height;
  double threshold;
};

struct Face {
  float box[kBoxChannels], score;
  const float* extras;
};

using Faces = View<Face, 1>;

}  // namespace facedet
