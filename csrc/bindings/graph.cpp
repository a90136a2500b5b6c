#include "bindings/graph.h"

#include <optional>
#include <string>

namespace facedet {
namespace {

using namespace py::literals;

// A vector of factors holds this many channels.
constexpr Index kFactorChannels = 8;
// An int8 layer's channels fill whole runs of a 16-bit sum.
constexpr Index kInt8Channels = kBytesInWord * kShortSumWords;

void require_of_layer(int nth, bool condition, const char* fault) {
  if (!condition) throw py::value_error("layer " + std::to_string(nth) + " " + fault);
}

// Null for None.
const float* per_channel(py::handle array, Index channels) {
  if (array.is_none()) return nullptr;
  const auto view = contiguous_view_of<const float, 1>(array);
  require(view.size[0] == channels);
  return view.data;
}

OwnedLayer new_layer(LayerKind kind, std::optional<int> input, int channels, int kernel, int stride,
                     int padding, bool is_output) {
  require(channels > 0 && stride > 0 && padding >= 0 && padding < kernel);
  OwnedLayer layer = OwnedLayer();
  layer.kind = kind;
  layer.input = input.value_or(kNoLayer);
  layer.residual = kNoLayer;
  layer.channels = channels;
  layer.kernel = kernel;
  layer.stride = stride;
  layer.padding = padding;
  layer.is_output = is_output;
  return layer;
}

OwnedLayer max_pool_layer(std::optional<int> input, int channels, int kernel, int stride,
                          int padding, bool is_output) {
  OwnedLayer layer =
      new_layer(LayerKind::kMaxPool, input, channels, kernel, stride, padding, is_output);
  layer.weight_inputs = channels;
  return layer;
}

template <class T>
View<T, 4> filters_of(py::handle weight, const Layer& layer) {
  const auto view = view_of<T, 4>(weight);
  require(view.size[0] == layer.channels && view.size[1] == layer.kernel &&
          view.size[2] == layer.kernel);
  return view;
}

OwnedLayer conv_layer(std::optional<int> input, int channels, int kernel, int stride, int padding,
                      bool is_output, std::optional<int> residual, bool upsample_residual,
                      bool relu, py::handle weight, py::handle bias, py::handle scale,
                      py::handle residual_scale, py::handle factors) {
  OwnedLayer layer =
      new_layer(LayerKind::kConv, input, channels, kernel, stride, padding, is_output);
  layer.residual = residual.value_or(kNoLayer);
  layer.residual_shift = upsample_residual;
  layer.activation = relu ? Activation::kRelu : Activation::kNone;
  layer.arrays = py::make_tuple(weight, bias, scale, residual_scale, factors);
  layer.bias = per_channel(bias, channels);
  require(layer.bias);
  if (scale.is_none()) {
    const auto [data, size, strides] = filters_of<float>(weight, layer);
    layer.weight = {data,
                    {1, size[0], size[3], size[1], size[2]},
                    {0, strides[0], strides[3], strides[1], strides[2]}};
    layer.weight_inputs = size[3];
    return layer;
  }
  Int8Weights& int8 = layer.int8;
  int8.weight = filters_of<const int8_t>(weight, layer);
  require(is_contiguous(int8.weight));
  layer.weight_inputs = int8.weight.size[3];
  int8.scale = per_channel(scale, channels);
  int8.residual_scale = per_channel(residual_scale, channels);
  if (factors.is_none()) return layer;
  int8.factors = contiguous_view_of<const int16_t, 3>(factors);
  const Index* size = int8.factors.size;
  require(size[0] * kInt8Channels == layer.weight_inputs * kernel * kernel &&
          size[1] == (layer.channels + kFactorChannels - 1) / kFactorChannels * kFactorChannels &&
          size[2] == 2);
  return layer;
}

Resampling resampling_of(Index rows, Index columns, double step) {
  require(rows > 0 && columns > 0 && rows <= INT32_MAX / columns && step > 0 && step < INT32_MAX);
  return {rows, columns, step};
}

OwnedLevel new_level(Index rows, Index columns, double step, std::vector<Index> layer_rows,
                     std::vector<Index> layer_columns) {
  return {resampling_of(rows, columns, step), std::move(layer_rows), std::move(layer_columns)};
}

py::list outputs(const Network& network, py::handle image, const py::tuple& levels,
                 Index band_pixels, int threads) {
  Scratch scratch;
  py::list arrays;
  for (const auto& [data, size, stride] :
       network.run(scratch, pixels_of(image), levels, band_pixels, threads)) {
    arrays.append(py::array_t<float>({size[0], size[1], size[2]}, data));
  }
  return arrays;
}

std::vector<double> seconds(const Network& network, py::handle image, const py::tuple& levels,
                            Index band_pixels, int threads) {
  Scratch scratch;
  std::vector<double> totals(network.layer_count() + 1);
  network.run(scratch, pixels_of(image), levels, band_pixels, threads, totals.data());
  return totals;
}

// `level` is (rows, columns, step).
py::array_t<uint8_t> resample(py::handle image, std::tuple<Index, Index, double> level,
                              int threads) {
  const Resampling resampling = std::apply(resampling_of, level);
  py::array_t<uint8_t> words({resampling.rows, resampling.columns, kImageChannels});
  without_gil(active_instruction_set().resample, pixels_of(image), resampling,
              reinterpret_cast<uint32_t*>(words.mutable_data()), threads);
  return words;
}

}  // namespace

Pixels pixels_of(py::handle image) {
  const Pixels pixels = view_of<const uint8_t, 3>(image);
  require(py::isinstance<py::array>(image) && pixels.size[0] > 0 && pixels.size[1] > 0 &&
          pixels.size[2] == 3);
  return pixels;
}

Network::Network(std::vector<OwnedLayer> layers, int sum_bits, float input_scale,
                 float input_offset)
    : kernels_(active_instruction_set()),
      given_(std::move(layers)),
      layers_(given_.begin(), given_.end()),
      sum_bits_(sum_bits) {
  require(!layers_.empty() && (sum_bits == 0 || kernels_.sums_bytes_in(sum_bits)));
  const int count = layers_.size();
  for (int nth = 0; nth < count; ++nth) check_layer(nth);
  prepared_ = kernels_.prepare_network({layers_.data(), count, sum_bits, input_scale, input_offset},
                                       storage_);
}

void Network::check_layer(int nth) const {
  const OwnedLayer& layer = given_[nth];
  const auto check = [&](bool condition, const char* fault) {
    require_of_layer(nth, condition, fault);
  };
  const auto is_readable = [&](int other) {
    return other >= 0 && other < nth && !layers_[other].is_output;
  };
  if (nth == 0) {
    check(layer.input == kNoLayer && layer.kind == LayerKind::kConv, "does not convolve the image");
  } else {
    check(is_readable(layer.input), "reads no earlier layer's features");
  }
  check(layer.weight_inputs == (nth == 0 ? kImageChannels : layers_[layer.input].channels),
        "does not fit its input's channels");
  if (layer.residual != kNoLayer) {
    check(is_readable(layer.residual), "adds no earlier layer's features");
    check(layers_[layer.residual].channels == layer.channels, "does not fit its residual");
  }
  if (sum_bits_ == 0) {
    return check(layer.kind == LayerKind::kMaxPool || layer.weight.data, "has no float32 weights");
  }
  check(layer.int8.scale, "has no int8 weights");
  check(layer.residual == kNoLayer || layer.int8.residual_scale, "has no scale for its residual");
  check(sum_bits_ == 32 || layer.int8.factors.data, "has no factors for 16-bit sums");
  check(nth > 0 || (layer.kernel == kShortSumWords && layer.padding == 0),
        "is not a stem that int8 can run");
  check(layer.is_output != (layer.activation == Activation::kRelu),
        "must end in a ReLU or else be an output, in int8");
  check(layer.is_output || layer.channels % kInt8Channels == 0, "does not fill int8's vectors");
}

// Any size is safe whose last window ends inside the padded input.
void Network::check_level(const OwnedLevel& level) const {
  const auto check_axis = [&](Index image_side, const std::vector<Index>& sides) {
    require(sides.size() == layers_.size());
    for (int nth = 0; nth < int(layers_.size()); ++nth) {
      const Layer& layer = layers_[nth];
      const Index side = sides[nth], input = nth == 0 ? image_side : sides[layer.input];
      require_of_layer(nth,
                       side > 0 && side <= input &&
                           (side - 1) * layer.stride + layer.kernel <= input + 2 * layer.padding,
                       "has a size that its input cannot give");
      require_of_layer(
          nth, layer.residual == kNoLayer || sides[layer.residual] << layer.residual_shift >= side,
          "is larger than its residual");
    }
  };
  check_axis(level.resampling.rows, level.rows);
  check_axis(level.resampling.columns, level.columns);
}

Outputs Network::run(Scratch& scratch, const Pixels& image, const py::tuple& given_levels,
                     Index band_pixels, int threads, double* seconds) const {
  require(band_pixels > 0);
  Level* levels = scratch.take<Level>(given_levels.size());
  Outputs outputs;
  for (size_t i = 0; i < given_levels.size(); ++i) {
    const OwnedLevel& level = given_levels[i].cast<const OwnedLevel&>();
    check_level(level);
    levels[i] = {level.resampling, level.rows.data(), level.columns.data()};
    for (size_t nth = 0; nth < layers_.size(); ++nth) {
      if (!layers_[nth].is_output) continue;
      const Index rows = level.rows[nth], columns = level.columns[nth];
      const Index channels = layers_[nth].channels;
      outputs.push_back({scratch.take<float>(rows * columns * channels),
                         {rows, columns, channels},
                         {columns * channels, channels, 1}});
    }
  }
  NetworkProblem problem;
  problem.network = prepared_;
  problem.image = image;
  problem.levels = levels;
  problem.level_count = given_levels.size();
  problem.outputs = outputs.data();
  problem.band_pixels = band_pixels;
  problem.threads = threads;
  problem.seconds = seconds;
  without_gil(kernels_.run_network, problem);
  return outputs;
}

void bind_graph(py::module_& module) {
  py::class_<OwnedLayer>(module, "Layer")
      .def_static("max_pool", max_pool_layer, py::kw_only(), "input"_a, "channels"_a, "kernel"_a,
                  "stride"_a, "padding"_a, "is_output"_a)
      .def_static("conv", conv_layer, py::kw_only(), "input"_a, "channels"_a, "kernel"_a,
                  "stride"_a, "padding"_a, "is_output"_a, "residual"_a, "upsample_residual"_a,
                  "relu"_a, "weight"_a, "bias"_a, "scale"_a = py::none(),
                  "residual_scale"_a = py::none(), "factors"_a = py::none());
  py::class_<OwnedLevel>(module, "Level")
      .def(py::init(&new_level), py::kw_only(), "rows"_a, "columns"_a, "step"_a, "layer_rows"_a,
           "layer_columns"_a);
  py::class_<Network>(module, "Network")
      .def(py::init<std::vector<OwnedLayer>, int, float, float>(), py::kw_only(), "layers"_a,
           "sum_bits"_a, "input_scale"_a, "input_offset"_a)
      .def("outputs", outputs)
      .def("seconds", seconds);
  module.def("resample", resample);
  module.def("sums_bytes_in",
             [](int bits) { return active_instruction_set().sums_bytes_in(bits); });
}

}  // namespace facedet
