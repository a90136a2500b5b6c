#include "bindings/image_network.h"

namespace facedet {
namespace {

using namespace py::literals;

// An int8 layer's channels fill whole runs of a 16-bit sum.
constexpr Index kInt8Channels = kBytesInWord * kShortSumWords;
// Within these, no position in a resized region overflows.
constexpr Index kLargestRegionSide = 1 << 12, kFarthestRegionEdge = (1 << 30) - 1;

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

py::array_t<uint8_t> cut_regions(py::handle image, py::handle given_regions, Index side) {
  const Pixels pixels = pixels_of(image);
  const View<const Region, 1> regions = regions_of(given_regions);
  require(side > 0 && side <= kLargestRegionSide);
  py::array_t<uint8_t> crops({regions.size[0], side, side, kImageChannels});
  uint32_t* words = reinterpret_cast<uint32_t*>(crops.mutable_data());
  const auto cut_region = active_instruction_set().cut_region;
  without_gil([&] {
    for (Index i = 0; i < regions.size[0]; ++i) {
      cut_region(pixels, regions.data[i], side, words + i * side * side);
    }
  });
  return crops;
}

}  // namespace

Pixels pixels_of(py::handle image) {
  const Pixels pixels = view_of<const uint8_t, 3>(image);
  require(py::isinstance<py::array>(image) && pixels.size[0] > 0 && pixels.size[1] > 0 &&
          pixels.size[2] == 3);
  return pixels;
}

View<const Region, 1> regions_of(py::handle given) {
  const auto edges = contiguous_view_of<const int32_t, 2>(given);
  require(edges.size[1] == 4);
  const Region* regions = reinterpret_cast<const Region*>(edges.data);
  for (Index i = 0; i < edges.size[0]; ++i) {
    const auto [left, top, right, bottom] = regions[i];
    require(left < right && top < bottom && std::min(left, top) >= -kFarthestRegionEdge &&
            std::max(right, bottom) <= kFarthestRegionEdge);
  }
  return {regions, {edges.size[0]}, {1}};
}

Network::Network(std::vector<OwnedLayer> layers, int sum_bits, float input_scale,
                 float input_offset)
    : kernels_(active_instruction_set()),
      given_(std::move(layers)),
      layers_(given_.begin(), given_.end()),
      sum_bits_(sum_bits) {
  require(sum_bits == 0 || kernels_.sums_bytes_in(sum_bits));
  check_wiring(given_, /*has_image=*/true);
  const int count = layers_.size();
  for (int nth = 0; nth < count; ++nth) check_layer(nth);
  prepared_ = kernels_.prepare_image_network(
      {layers_.data(), count, sum_bits, input_scale, input_offset}, storage_);
}

void Network::check_layer(int nth) const {
  const OwnedLayer& layer = given_[nth];
  const auto check = [&](bool condition, const char* fault) {
    require_of_layer(nth, condition, fault);
  };
  check(layer.kind == LayerKind::kConv || layer.kind == LayerKind::kMaxPool,
        "is of a kind that cannot be streamed");
  for_each_source(layer, [&](int source) { check(!layers_[source].is_output, "reads an output"); });
  for (const Window& window : {layer.rows, layer.columns}) {
    check(window.padding < window.kernel && window.dilation == 1,
          "has a window that cannot be streamed");
  }
  if (sum_bits_ == 0) {
    return check(layer.kind == LayerKind::kMaxPool || layer.weight.data, "has no float32 weights");
  }
  check(layer.int8.scale, "has no int8 weights");
  check(layer.residual == kNoLayer || layer.int8.residual_scale, "has no scale for its residual");
  check(sum_bits_ == 32 || layer.int8.factors.data, "has no factors for 16-bit sums");
  check(nth > 0 || (layer.columns.kernel == kShortSumWords && layer.columns.padding == 0),
        "is not a stem that int8 can run");
  check(layer.activation.kind == (layer.is_output ? Activation::kNone : Activation::kRelu),
        "must end in a ReLU or else be an output, in int8");
  check(layer.is_output || layer.channels % kInt8Channels == 0, "does not fill int8's vectors");
}

// Any size is safe whose last window ends inside the padded input.
void Network::check_level(const OwnedLevel& level) const {
  const auto check_axis = [&](Index image_side, const std::vector<Index>& sides,
                              Window Layer::* axis) {
    require(sides.size() == layers_.size());
    for (int nth = 0; nth < int(layers_.size()); ++nth) {
      const Layer& layer = layers_[nth];
      const Window& window = layer.*axis;
      const Index side = sides[nth], input = nth == 0 ? image_side : sides[layer.input];
      require_of_layer(nth,
                       side > 0 && side <= input &&
                           (side - 1) * window.stride + window.kernel <= input + 2 * window.padding,
                       "has a size that its input cannot give");
      require_of_layer(
          nth, layer.residual == kNoLayer || sides[layer.residual] << layer.residual_shift >= side,
          "is larger than its residual");
    }
  };
  check_axis(level.resampling.rows, level.rows, &Layer::rows);
  check_axis(level.resampling.columns, level.columns, &Layer::columns);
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
  ImageProblem problem;
  problem.network = prepared_;
  problem.image = image;
  problem.levels = levels;
  problem.level_count = given_levels.size();
  problem.outputs = outputs.data();
  problem.band_pixels = band_pixels;
  problem.threads = threads;
  problem.seconds = seconds;
  without_gil(kernels_.run_image_network, problem);
  return outputs;
}

py::array_t<float> Network::region_outputs(py::handle image, py::handle given_regions,
                                           const OwnedLevel& level, int threads) const {
  check_level(level);
  const Index side = level.resampling.rows;
  require(side == level.resampling.columns && side <= kLargestRegionSide);
  for (const Layer& layer : layers_) require(layer.is_output == (&layer == &layers_.back()));
  const View<const Region, 1> regions = regions_of(given_regions);
  py::array_t<float> outputs(
      {regions.size[0], level.rows.back(), level.columns.back(), layers_.back().channels});
  RegionsProblem problem;
  problem.network = prepared_;
  problem.image = pixels_of(image);
  problem.regions = regions.data;
  problem.count = regions.size[0];
  problem.level = {level.resampling, level.rows.data(), level.columns.data()};
  problem.outputs = outputs.mutable_data();
  problem.threads = threads;
  without_gil(kernels_.run_on_regions, problem);
  return outputs;
}

void bind_image_network(py::module_& module) {
  py::class_<OwnedLevel>(module, "Level")
      .def(py::init(&new_level), py::kw_only(), "rows"_a, "columns"_a, "step"_a, "layer_rows"_a,
           "layer_columns"_a);
  py::class_<Network>(module, "Network")
      .def(py::init<std::vector<OwnedLayer>, int, float, float>(), py::kw_only(), "layers"_a,
           "sum_bits"_a, "input_scale"_a, "input_offset"_a)
      .def("outputs", outputs)
      .def("region_outputs", &Network::region_outputs)
      .def("seconds", seconds);
  module.def("cut_regions", cut_regions);
  module.def("resample", resample);
  module.def("sums_bytes_in",
             [](int bits) { return active_instruction_set().sums_bytes_in(bits); });
}

}  // namespace facedet
