#include <cmath>

#include "bindings/image_network.h"

namespace facedet {
namespace {

using namespace py::literals;

HeadGeometry new_geometry(float stride, float centre, float unit_side, float lowest,
                          float highest) {
  require(stride > 0 && std::isfinite(stride) && std::isfinite(centre));
  return {stride, centre, unit_side, lowest, highest};
}

// Each box [K,4], enlarged about its centre by `zoom` and rounded to whole pixels.
py::array_t<int32_t> regions_around(py::handle given_boxes, double zoom) {
  const auto boxes = contiguous_view_of<const float, 2>(given_boxes);
  require(boxes.size[1] == kBoxChannels);
  py::array_t<int32_t> regions({boxes.size[0], Index{kBoxChannels}});
  for (Index nth = 0; nth < boxes.size[0]; ++nth) {
    const float* box = boxes.data + nth * kBoxChannels;
    int32_t* region = regions.mutable_data(nth);
    for (int axis : {0, 1}) {
      const double near = box[axis], far = box[2 + axis], margin = (far - near) * (zoom - 1) / 2;
      require(std::abs(near) + std::abs(far) + std::abs(margin) < INT32_MAX - 2);
      region[axis] = std::floor(near - margin + 0.5);
      region[2 + axis] = std::max(std::floor(far + margin + 0.5), region[axis] + 1.0);
    }
  }
  return regions;
}

// Turns a model's heads, or its refiner's outputs, into faces.
class Decoder {
 public:
  Decoder(float logit_gain, float logit_shift, std::vector<Decoding> extras)
      : logit_gain_(logit_gain), logit_shift_(logit_shift), extras_(std::move(extras)) {
    require(logit_gain > 0);
  }

  py::tuple decode(const py::list& given_heads, const std::vector<HeadGeometry>& geometry,
                   float width, float height, double threshold) const {
    Outputs heads;
    for (const py::handle head : given_heads) heads.push_back(contiguous_view_of<float, 3>(head));
    Scratch scratch;
    return find(scratch, heads, geometry, width, height, threshold);
  }

  py::tuple detect(const Network& network, py::handle image, const py::tuple& levels,
                   const std::vector<HeadGeometry>& geometry, double threshold, Index band_pixels,
                   int threads) const {
    Scratch scratch;
    const Pixels pixels = pixels_of(image);
    const Outputs heads = network.run(scratch, pixels, levels, band_pixels, threads);
    return find(scratch, heads, geometry, pixels.size[1], pixels.size[0], threshold);
  }

  // The candidates are those of one image after another, and `counts` says how many each has.
  // Returns the faces likewise, and their counts.
  py::tuple refine(py::handle given_boxes, py::handle given_scores, py::handle given_extras,
                   py::handle given_regions, py::handle given_outputs, std::vector<Index> counts,
                   const Blend& blend, float width, float height, double threshold) const {
    const auto boxes = contiguous_view_of<const float, 2>(given_boxes);
    const auto scores = contiguous_view_of<const float, 1>(given_scores);
    const auto extras = contiguous_view_of<const float, 2>(given_extras);
    const auto outputs = contiguous_view_of<const float, 2>(given_outputs);
    const View<const Region, 1> regions = regions_of(given_regions);
    const Index total = scores.size[0], channels = kFirstExtraChannel + extras_.size();
    require(boxes.size[0] == total && outputs.size[0] == total && regions.size[0] == total &&
            boxes.size[1] == kBoxChannels && outputs.size[1] == channels);
    require(extras.size[0] == total && extras.size[1] == Index(extras_.size()));
    Scratch scratch;
    Face *all = scratch.take<Face>(total), *end = all;
    Index first = 0;
    for (Index& count : counts) {
      require(count >= 0 && count <= total - first);
      const RefiningProblem problem{boxes.data + first * kBoxChannels,
                                    scores.data + first,
                                    extras.data + first * extras.size[1],
                                    regions.data + first,
                                    outputs.data + first * channels,
                                    count,
                                    layout(),
                                    blend,
                                    width,
                                    height,
                                    threshold};
      const Faces faces = active_instruction_set().refine_faces(problem, scratch);
      first += count;
      count = faces.size[0];
      end = std::copy_n(faces.data, count, end);
    }
    return py::make_tuple(as_arrays(all, end - all), counts);
  }

 private:
  py::tuple find(Scratch& scratch, const Outputs& heads, const std::vector<HeadGeometry>& geometry,
                 float width, float height, double threshold) const {
    const int extra_count = extras_.size();
    require(geometry.size() == heads.size());
    for (const auto& head : heads) require(head.size[2] == kFirstExtraChannel + extra_count);
    const FacesProblem problem{heads.data(), geometry.data(), int(heads.size()), layout(),
                               width,        height,          threshold};
    const Faces faces =
        without_gil([&] { return active_instruction_set().find_faces(problem, scratch); });
    return as_arrays(faces.data, faces.size[0]);
  }

  HeadLayout layout() const {
    return {logit_gain_, logit_shift_, extras_.data(), int(extras_.size())};
  }

  // Returns boxes [K,4], scores [K] and extras [K,E].
  py::tuple as_arrays(const Face* faces, py::ssize_t count) const {
    const py::ssize_t extra_count = extras_.size();
    py::array_t<float> boxes({count, py::ssize_t{kBoxChannels}}), scores(count);
    py::array_t<float> extras({count, extra_count});
    float *box = boxes.mutable_data(), *score = scores.mutable_data();
    float* extra = extras.mutable_data();
    for (const Face* face = faces; face < faces + count; ++face) {
      box = std::copy_n(face->box, kBoxChannels, box);
      *score++ = face->score;
      extra = std::copy_n(face->extras, extra_count, extra);
    }
    return py::make_tuple(boxes, scores, extras);
  }

  float logit_gain_, logit_shift_;
  std::vector<Decoding> extras_;
};

}  // namespace

void bind_detector(py::module_& module) {
  py::enum_<Decoding>(module, "Decoding")
      .value("PLAIN", Decoding::kPlain)
      .value("BOX_X", Decoding::kBoxX)
      .value("BOX_Y", Decoding::kBoxY);
  py::class_<HeadGeometry>(module, "HeadGeometry")
      .def(py::init(&new_geometry), py::kw_only(), "stride"_a, "centre"_a, "unit_side"_a,
           "lowest"_a, "highest"_a)
      .def_readonly("stride", &HeadGeometry::stride)
      .def_readonly("centre", &HeadGeometry::centre)
      .def_readonly("lowest", &HeadGeometry::lowest)
      .def_readonly("highest", &HeadGeometry::highest);
  py::class_<Decoder>(module, "Decoder")
      .def(py::init<float, float, std::vector<Decoding>>(), py::kw_only(), "logit_gain"_a,
           "logit_shift"_a, "extras"_a)
      .def("decode", &Decoder::decode)
      .def("detect", &Decoder::detect)
      .def("refine", &Decoder::refine);
  py::class_<Blend>(module, "Blend")
      .def(py::init<float, float, float, float, float>(), py::kw_only(), "logit_share"_a,
           "box_share"_a, "candidate_share"_a, "small_face"_a, "least_extra_share"_a);
  module.def("regions_around", regions_around);
}

}  // namespace facedet
