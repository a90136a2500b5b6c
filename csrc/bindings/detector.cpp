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

// Turns a model's heads into faces.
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

 private:
  // Returns boxes [K,4], scores [K] and extras [K,E].
  py::tuple find(Scratch& scratch, const Outputs& heads, const std::vector<HeadGeometry>& geometry,
                 float width, float height, double threshold) const {
    const int extra_count = extras_.size();
    require(geometry.size() == heads.size());
    for (const auto& head : heads) require(head.size[2] == kFirstExtraChannel + extra_count);
    const HeadLayout layout{logit_gain_, logit_shift_, extras_.data(), extra_count};
    const FacesProblem problem{heads.data(), geometry.data(), int(heads.size()), layout,
                               width,        height,          threshold};
    const View<Face, 1> faces =
        without_gil([&] { return active_instruction_set().find_faces(problem, scratch); });

    const py::ssize_t count = faces.size[0];
    py::array_t<float> boxes({count, py::ssize_t{kBoxChannels}}), scores(count);
    py::array_t<float> extras({count, py::ssize_t{extra_count}});
    float *box = boxes.mutable_data(), *score = scores.mutable_data();
    float* extra = extras.mutable_data();
    for (const Face* face = faces.data; face < faces.data + count; ++face) {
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
      .def("detect", &Decoder::detect);
}

}  // namespace facedet
