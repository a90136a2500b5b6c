#include <pybind11/stl.h>

#include <cstdlib>
#include <vector>

#include "bindings/arrays.h"

namespace facedet {
namespace {

constexpr Index kHeadChannels = 5;

using Heads = std::vector<View<float, 3>>;

Pixels pixels_of(py::handle image) {
  const Pixels pixels = view_of<const uint8_t, 3>(image);
  require(py::isinstance<py::array>(image) && pixels.size[0] > 0 && pixels.size[1] > 0 &&
          pixels.size[2] == 3);
  return pixels;
}

// From (rows, columns, step).
Resampling resampling_of(py::handle given) {
  const auto [rows, columns, step] = given.cast<std::tuple<Index, Index, double>>();
  require(rows > 0 && columns > 0 && rows <= INT32_MAX / columns && step > 0 && step < INT32_MAX);
  return {rows, columns, step};
}

std::vector<HeadGeometry> geometry_of(py::handle table, size_t heads) {
  const auto view = contiguous_view_of<const float, 2>(table);
  require(view.size[0] == Index(heads) && view.size[1] * sizeof(float) == sizeof(HeadGeometry));
  const auto* rows = reinterpret_cast<const HeadGeometry*>(view.data);
  return {rows, rows + heads};
}

py::tuple boxes_and_scores(const View<Face, 1>& faces) {
  const py::ssize_t count = faces.size[0];
  py::array_t<float> boxes({count, py::ssize_t{4}}), scores(count);
  float *box = boxes.mutable_data(), *score = scores.mutable_data();
  for (const Face* face = faces.data; face < faces.data + count; ++face) {
    box = std::copy_n(face->box, 4, box);
    *score++ = face->score;
  }
  return py::make_tuple(boxes, scores);
}

// A plan with its weights packed, for the instruction set that was active when it was made.
class Network {
 public:
  // Each layer is (kind, source, shortcut, shortcut_shift, channels, kernel, stride, padding,
  // weight, bias, scale, shortcut_scale, factors), with None for the arrays that it does not use.
  Network(const py::tuple& layers, int sum_bits, float input_scale, float input_offset)
      : arrays_(layers), kernels_(active_instruction_set()), kept_(layers.size()) {
    require(!layers.empty() && (sum_bits == 0 || kernels_.sums_bytes_in(sum_bits)));
    problem_.sum_bits = sum_bits;
    for (const py::handle layer : layers) add(layer.cast<py::tuple>());
    problem_.layers = layers_.data();
    problem_.layer_count = layers_.size();
    problem_.input_scale = input_scale;
    problem_.input_offset = input_offset;

    // The first run packs the weights. Here, no other thread can be running too.
    const uint8_t black = 0;
    const Index side = layers_[0].kernel;
    Scratch scratch;
    const std::vector<Resampling> levels{{side, side, 1}};
    run({&black, {side, side, 3}, {}}, levels, take_heads(scratch, levels), side * side, 1);
  }

  py::list heads(py::handle image, const py::tuple& given_levels, Index band_pixels,
                 int threads) const {
    Scratch scratch;
    const std::vector<Resampling> levels = levels_of(given_levels);
    const Heads heads = take_heads(scratch, levels);
    run(pixels_of(image), levels, heads, band_pixels, threads);
    py::list arrays;
    for (const auto& [data, size, stride] : heads) {
      arrays.append(py::array_t<float>({size[0], size[1], size[2]}, data));
    }
    return arrays;
  }

  py::tuple detect(py::handle image, const py::tuple& given_levels, py::handle geometry_table,
                   double threshold, Index band_pixels, int threads) const {
    Scratch scratch;
    const Pixels pixels = pixels_of(image);
    const std::vector<Resampling> levels = levels_of(given_levels);
    const Heads heads = take_heads(scratch, levels);
    const std::vector<HeadGeometry> geometry = geometry_of(geometry_table, heads.size());
    run(pixels, levels, heads, band_pixels, threads);
    const FacesProblem problem{heads.data(),          geometry.data(),       int(heads.size()),
                               float(pixels.size[1]), float(pixels.size[0]), threshold};
    return boxes_and_scores(without_gil([&] { return kernels_.find_faces(problem, scratch); }));
  }

  std::vector<double> seconds(py::handle image, const py::tuple& given_levels, Index band_pixels,
                              int threads) const {
    Scratch scratch;
    const std::vector<Resampling> levels = levels_of(given_levels);
    std::vector<double> totals(layers_.size() + 1);
    run(pixels_of(image), levels, take_heads(scratch, levels), band_pixels, threads, totals.data());
    return totals;
  }

 private:
  struct OwnedWeights : KeptWeights {
    ~OwnedWeights() { std::free(data); }
  };

  void add(const py::tuple& given) {
    const int nth = layers_.size();
    const auto number = [&](int i) { return given[i].cast<int>(); };
    Layer layer{LayerKind(number(0)),
                number(1),
                number(2),
                number(3),
                number(4),
                number(5),
                number(6),
                number(7),
                {},
                nullptr,
                nullptr,
                nullptr,
                &kept_[nth],
                {}};
    const auto is_features = [&](int i) {
      return i >= 0 && i < nth && layers_[i].kind != LayerKind::kHead;
    };
    const bool is_head = layer.kind == LayerKind::kHead, is_pool = layer.kind == LayerKind::kPool;
    require(nth == 0 ? layer.source == -1 && !is_pool : is_features(layer.source));
    require(layer.stride > 0 && layer.padding >= 0 && layer.padding < layer.kernel &&
            layer.channels > 0 && (!is_head || layer.channels == kHeadChannels));
    require(layer.shortcut == -1 ||
            (is_features(layer.shortcut) && layers_[layer.shortcut].channels == layer.channels &&
             !is_head && (layer.shortcut_shift == 0 || layer.shortcut_shift == 1)));
    const bool quantized = problem_.sum_bits > 0;
    require(!quantized || nth > 0 ||
            (layer.kernel == kShortSumSteps && layer.stride <= layer.kernel));
    require(!quantized || is_head || (layer.kind == LayerKind::kRelu && layer.channels % 16 == 0));
    const Index inputs = nth == 0 ? 4 : layers_[layer.source].channels;
    if (is_pool) {
      require(inputs == layer.channels);
    } else {
      const auto [data, size, stride] = view_of<float, 4>(given[8]);
      require(size[0] == layer.channels && size[1] * (quantized ? 4 : 1) == inputs &&
              size[2] == layer.kernel && size[3] == layer.kernel);
      layer.weight = {data,
                      {1, size[0], size[1], size[2], size[3]},
                      {0, stride[0], stride[1], stride[2], stride[3]}};
      const auto per_channel = [&](int i) {
        const auto view = contiguous_view_of<const float, 1>(given[i]);
        require(view.size[0] == layer.channels);
        return view.data;
      };
      layer.bias = per_channel(9);
      if (quantized) layer.scale = per_channel(10);
      if (quantized && layer.shortcut >= 0) layer.shortcut_scale = per_channel(11);
      if (problem_.sum_bits == 16) {
        layer.factors = contiguous_view_of<const float, 2>(given[12]);
        require(layer.factors.size[0] * kShortSumSteps == size[1] * size[2] * size[3] &&
                layer.factors.size[1] == (layer.channels + 7) / 8 * 8);
      }
    }
    layers_.push_back(layer);
  }

  static std::vector<Resampling> levels_of(const py::tuple& given) {
    std::vector<Resampling> levels;
    for (const py::handle level : given) levels.push_back(resampling_of(level));
    return levels;
  }

  // Also checks that every layer has an output, and that its shortcut covers it.
  Heads take_heads(Scratch& scratch, const std::vector<Resampling>& levels) const {
    Heads heads;
    std::vector<std::pair<Index, Index>> sizes(layers_.size() + 1);  // the image's comes first
    for (const Resampling& level : levels) {
      sizes[0] = {level.rows, level.columns};
      for (size_t i = 0; i < layers_.size(); ++i) {
        const Layer& layer = layers_[i];
        const Index rows = output_side(layer, sizes[layer.source + 1].first);
        const Index columns = output_side(layer, sizes[layer.source + 1].second);
        const auto [shortcut_rows, shortcut_columns] = sizes[layer.shortcut + 1];
        require(rows > 0 && columns > 0 &&
                (layer.shortcut < 0 || (shortcut_rows << layer.shortcut_shift >= rows &&
                                        shortcut_columns << layer.shortcut_shift >= columns)));
        sizes[i + 1] = {rows, columns};
        if (layer.kind != LayerKind::kHead) continue;
        heads.push_back({scratch.take<float>(rows * columns * kHeadChannels),
                         {rows, columns, kHeadChannels},
                         {columns * kHeadChannels, kHeadChannels, 1}});
      }
    }
    return heads;
  }

  void run(const Pixels& image, const std::vector<Resampling>& levels, const Heads& heads,
           Index band_pixels, int threads, double* seconds = nullptr) const {
    require(band_pixels > 0);
    NetworkProblem problem = problem_;
    problem.image = image;
    problem.levels = levels.data();
    problem.level_count = levels.size();
    problem.heads = heads.data();
    problem.band_pixels = band_pixels;
    problem.threads = threads;
    problem.seconds = seconds;
    without_gil(kernels_.run_network, problem);
  }

  py::tuple arrays_;  // keeps alive what the layers point to
  const InstructionSet& kernels_;
  std::vector<OwnedWeights> kept_;
  std::vector<Layer> layers_;
  NetworkProblem problem_{};
};

py::array_t<uint8_t> resample(py::handle image, py::handle level, int threads) {
  const Resampling resampling = resampling_of(level);
  py::array_t<uint8_t> words({resampling.rows, resampling.columns, Index{4}});
  without_gil(active_instruction_set().resample, pixels_of(image), resampling,
              reinterpret_cast<uint32_t*>(words.mutable_data()), threads);
  return words;
}

py::tuple find_faces(const py::list& given_heads, py::handle geometry_table, float width,
                     float height, double threshold) {
  Heads heads;
  for (const py::handle head : given_heads) {
    heads.push_back(contiguous_view_of<float, 3>(head));
    require(heads.back().size[2] == kHeadChannels);
  }
  const std::vector<HeadGeometry> geometry = geometry_of(geometry_table, heads.size());
  const FacesProblem problem{heads.data(), geometry.data(), int(heads.size()),
                             width,        height,          threshold};
  Scratch scratch;
  return boxes_and_scores(
      without_gil([&] { return active_instruction_set().find_faces(problem, scratch); }));
}

}  // namespace

void bind_detector(py::module_& module) {
  py::class_<Network>(module, "Network")
      .def(py::init<const py::tuple&, int, float, float>())
      .def("heads", &Network::heads)
      .def("seconds", &Network::seconds)
      .def("detect", &Network::detect);
  module.def("resample", resample);
  module.def("find_faces", find_faces);
  module.def("sums_bytes_in",
             [](int bits) { return active_instruction_set().sums_bytes_in(bits); });
}

}  // namespace facedet
