#include "bindings/layers.h"

#include <optional>
#include <string>

namespace facedet {
namespace {

using namespace py::literals;
using Pair = std::pair<int, int>;  // for rows, and for columns

// A vector of factors holds this many channels.
constexpr Index kFactorChannels = 16;

// Null for None.
const float* per_channel(py::handle array, Index channels) {
  if (array.is_none()) return nullptr;
  const auto view = contiguous_view_of<const float, 1>(array);
  require(view.size[0] == channels);
  return view.data;
}

OwnedLayer new_layer(LayerKind kind, std::optional<int> input, int channels, bool is_output) {
  require(channels > 0);
  OwnedLayer layer{};
  layer.kind = kind;
  layer.input = input.value_or(kNoLayer);
  layer.channels = layer.input_channels = channels;
  layer.is_output = is_output;
  return layer;
}

void set_windows(Layer& layer, Pair kernel, Pair stride, Pair padding, Pair dilation = {1, 1}) {
  layer.rows = {kernel.first, stride.first, padding.first, dilation.first};
  layer.columns = {kernel.second, stride.second, padding.second, dilation.second};
  for (const Window& window : {layer.rows, layer.columns}) {
    require(window.kernel > 0 && window.stride > 0 && window.padding >= 0 && window.dilation > 0);
  }
}

Activation activation_of(int kind, double slope) {
  require(kind >= Activation::kNone && kind <= Activation::kGelu);
  return Activation(kind, slope);
}

template <class T>
View<T, 4> filters_of(py::handle weight, const Layer& layer) {
  const auto view = view_of<T, 4>(weight);
  require(view.size[0] == layer.channels && view.size[1] == layer.rows.kernel &&
          view.size[2] == layer.columns.kernel && view.size[3] > 0);
  return view;
}

void set_float_weights(OwnedLayer& layer, py::handle weight, int groups) {
  const auto [data, size, stride] = filters_of<float>(weight, layer);
  require(groups > 0 && size[0] % groups == 0);
  const Index outputs = size[0] / groups;
  layer.weight = {data,
                  {groups, outputs, size[3], size[1], size[2]},
                  {outputs * stride[0], stride[0], stride[3], stride[1], stride[2]}};
  layer.input_channels = groups * size[3];
}

void set_int8_weights(OwnedLayer& layer, py::handle weight, py::handle scale,
                      py::handle residual_scale, py::handle factors) {
  Int8Weights& int8 = layer.int8;
  int8.weight = filters_of<const int8_t>(weight, layer);
  require(is_contiguous(int8.weight));
  layer.input_channels = int8.weight.size[3];
  int8.scale = per_channel(scale, layer.channels);
  int8.residual_scale = per_channel(residual_scale, layer.channels);
  if (factors.is_none()) return;
  int8.factors = contiguous_view_of<const int16_t, 3>(factors);
  const Index* size = int8.factors.size;
  const Index filter_size = layer.input_channels * layer.rows.kernel * layer.columns.kernel;
  require(size[0] * kBytesInWord * kShortSumWords == filter_size && size[2] == 2 &&
          size[1] == (layer.channels + kFactorChannels - 1) / kFactorChannels * kFactorChannels);
}

OwnedLayer conv(std::optional<int> input, int channels, Pair kernel, Pair stride, Pair padding,
                Pair dilation, int groups, py::handle weight, py::handle bias, int activation,
                double slope, std::optional<int> residual, bool residual_after_activation,
                bool upsample_residual, py::handle scale, py::handle residual_scale,
                py::handle factors, bool is_output) {
  OwnedLayer layer = new_layer(LayerKind::kConv, input, channels, is_output);
  set_windows(layer, kernel, stride, padding, dilation);
  layer.activation = activation_of(activation, slope);
  layer.residual = residual.value_or(kNoLayer);
  layer.residual_after_activation = residual_after_activation;
  layer.residual_shift = upsample_residual;
  layer.arrays = py::make_tuple(weight, bias, scale, residual_scale, factors);
  layer.bias = per_channel(bias, channels);
  if (scale.is_none()) {
    set_float_weights(layer, weight, groups);
  } else {
    require(groups == 1 && layer.bias && !residual_after_activation);
    set_int8_weights(layer, weight, scale, residual_scale, factors);
  }
  return layer;
}

OwnedLayer input(int channels) { return new_layer(LayerKind::kInput, {}, channels, false); }

OwnedLayer max_pool(std::optional<int> input, int channels, Pair kernel, Pair stride, Pair padding,
                    bool is_output) {
  OwnedLayer layer = new_layer(LayerKind::kMaxPool, input, channels, is_output);
  set_windows(layer, kernel, stride, padding);
  return layer;
}

OwnedLayer average_pool(int input, int channels, Pair kernel, Pair stride, Pair padding,
                        bool count_padding, bool is_output) {
  OwnedLayer layer = new_layer(LayerKind::kAveragePool, input, channels, is_output);
  set_windows(layer, kernel, stride, padding);
  layer.count_padding = count_padding;
  return layer;
}

OwnedLayer global_average_pool(int input, int channels, bool is_output) {
  return new_layer(LayerKind::kGlobalAveragePool, input, channels, is_output);
}

OwnedLayer affine(int input, int channels, py::handle scale, py::handle bias, int activation,
                  double slope, std::optional<int> residual, bool is_output) {
  OwnedLayer layer = new_layer(LayerKind::kAffine, input, channels, is_output);
  layer.arrays = py::make_tuple(scale, bias);
  layer.scale = per_channel(scale, channels);
  layer.bias = per_channel(bias, channels);
  layer.activation = activation_of(activation, slope);
  layer.residual = residual.value_or(kNoLayer);
  return layer;
}

OwnedLayer scale_channels(int input, int gate, int channels, bool is_output) {
  require(gate != kNoLayer);
  OwnedLayer layer = new_layer(LayerKind::kScaleChannels, input, channels, is_output);
  layer.gate = gate;
  return layer;
}

OwnedLayer gather_channels(const std::vector<std::tuple<int, int, int>>& parts, bool is_output) {
  auto runs = std::make_shared<std::vector<ChannelRun>>();
  Index channels = 0;
  for (const auto& [source, first, count] : parts) {
    require(first >= 0 && count > 0 && (channels += count) <= INT32_MAX);
    runs->push_back({source, first, count});
  }
  OwnedLayer layer = new_layer(LayerKind::kGatherChannels, {}, channels, is_output);
  layer.parts = {runs->data(), {Index(runs->size())}, {1}};
  layer.owned_parts = runs;
  return layer;
}

OwnedLayer permute_channels(int input, py::handle order, bool is_output) {
  const auto view = contiguous_view_of<const int32_t, 1>(order);
  OwnedLayer layer = new_layer(LayerKind::kPermuteChannels, input, view.size[0], is_output);
  layer.owned_order = std::make_shared<std::vector<int32_t>>(view.data, view.data + layer.channels);
  layer.order = layer.owned_order->data();
  const auto [least, greatest] = std::minmax_element(layer.order, layer.order + layer.channels);
  require(*least >= 0);
  layer.input_channels = *greatest + Index{1};
  return layer;
}

OwnedLayer upsample(int input, int channels, Pair factor, bool is_output) {
  OwnedLayer layer = new_layer(LayerKind::kUpsample, input, channels, is_output);
  set_windows(layer, {1, 1}, factor, {0, 0});
  return layer;
}

}  // namespace

void require_of_layer(int nth, bool condition, const char* fault) {
  if (!condition) throw py::value_error("layer " + std::to_string(nth) + " " + fault);
}

void check_wiring(const std::vector<OwnedLayer>& layers, bool has_image) {
  require(!layers.empty());
  for (int nth = 0; nth < int(layers.size()); ++nth) {
    const OwnedLayer& layer = layers[nth];
    const auto check = [&](bool condition, const char* fault) {
      require_of_layer(nth, condition, fault);
    };
    const bool reads_image = has_image && nth == 0;
    if (reads_image) {
      check(layer.input == kNoLayer && layer.kind == LayerKind::kConv,
            "does not convolve the image");
    }
    for_each_source(
        layer, [&](int source) { check(source >= 0 && source < nth, "reads no earlier layer"); });
    for (const int other : {layer.residual, layer.gate}) {
      check(other == kNoLayer || layers[other].channels == layer.channels,
            "does not fit its residual or gate");
    }
    for (Index i = 0; i < layer.parts.size[0]; ++i) {
      const auto [source, first, count] = layer.parts.data[i];
      check(first + count <= layers[source].channels, "gathers channels that do not exist");
    }
    if (layer.kind == LayerKind::kInput || layer.kind == LayerKind::kGatherChannels) continue;
    check(reads_image || layer.input != kNoLayer, "has no input");
    const Index given = reads_image ? kImageChannels : layers[layer.input].channels;
    check(layer.kind == LayerKind::kPermuteChannels ? layer.input_channels <= given
                                                    : layer.input_channels == given,
          "does not fit its input's channels");
  }
}

void bind_layers(py::module_& module) {
  const py::none none;
  py::class_<OwnedLayer>(module, "Layer")
      .def_static("input", input, "channels"_a)
      .def_static("conv", conv, py::kw_only(), "input"_a, "channels"_a, "kernel"_a, "stride"_a,
                  "padding"_a, "dilation"_a = Pair{1, 1}, "groups"_a = 1, "weight"_a, "bias"_a,
                  "activation"_a = 0, "slope"_a = 0.01, "residual"_a = none,
                  "residual_after_activation"_a = false, "upsample_residual"_a = false,
                  "scale"_a = none, "residual_scale"_a = none, "factors"_a = none, "is_output"_a)
      .def_static("max_pool", max_pool, py::kw_only(), "input"_a, "channels"_a, "kernel"_a,
                  "stride"_a, "padding"_a, "is_output"_a)
      .def_static("average_pool", average_pool, py::kw_only(), "input"_a, "channels"_a, "kernel"_a,
                  "stride"_a, "padding"_a, "count_padding"_a, "is_output"_a)
      .def_static("global_average_pool", global_average_pool, py::kw_only(), "input"_a,
                  "channels"_a, "is_output"_a)
      .def_static("affine", affine, py::kw_only(), "input"_a, "channels"_a, "scale"_a = none,
                  "bias"_a = none, "activation"_a = 0, "slope"_a = 0.01, "residual"_a = none,
                  "is_output"_a)
      .def_static("scale_channels", scale_channels, py::kw_only(), "input"_a, "gate"_a,
                  "channels"_a, "is_output"_a)
      .def_static("gather_channels", gather_channels, py::kw_only(), "parts"_a, "is_output"_a)
      .def_static("permute_channels", permute_channels, py::kw_only(), "input"_a, "order"_a,
                  "is_output"_a)
      .def_static("upsample", upsample, py::kw_only(), "input"_a, "channels"_a, "factor"_a,
                  "is_output"_a);
}

}  // namespace facedet
