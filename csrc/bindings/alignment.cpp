#include <complex>
#include <string>

#include "alignment/problems.h"
#include "bindings/image_network.h"

namespace facedet {
namespace {

using Point = std::complex<double>;
using Points = View<const double, 2>;

// Positions up to here leave a float room to be multiplied by a crop's size.
constexpr double kFarthest = 1e12;

Point point_at(const Points& points, Index nth) {
  const double* point = points.data + nth * points.stride[0];
  return {point[0], point[points.stride[1]]};
}

Point mean_of(const Points& points) {
  Point sum;
  for (Index i = 0; i < points.size[0]; ++i) sum += point_at(points, i);
  return sum / double(points.size[0]);
}

// The inverse of the similarity that takes `landmarks` nearest to `targets`, by least squares.
Similarity fit(const Points& landmarks, const Points& targets) {
  const Point centre = mean_of(landmarks), target_centre = mean_of(targets);
  Point covariance;
  double variance = 0;
  for (Index i = 0; i < landmarks.size[0]; ++i) {
    const Point landmark = point_at(landmarks, i) - centre;
    covariance += std::conj(landmark) * (point_at(targets, i) - target_centre);
    variance += std::norm(landmark);
  }
  const Point turn = variance / covariance, origin = centre - turn * target_centre;
  return {turn.real(), turn.imag(), origin.real(), origin.imag()};
}

bool is_usable(const Similarity& similarity) {
  const auto [cosine, sine, x, y] = similarity;
  return std::abs(cosine) + std::abs(sine) + std::abs(x) + std::abs(y) < kFarthest;  // not NaN
}

py::array_t<uint8_t> align_faces(py::handle image, py::handle given_landmarks,
                                 py::handle given_targets, Index size, int threads) {
  const auto landmarks = view_of<const double, 3>(given_landmarks);
  const auto targets = view_of<const double, 2>(given_targets);
  const auto [count, points, axes] = landmarks.size;
  require(points == targets.size[0] && axes == 2 && targets.size[1] == 2 && size > 0);
  std::vector<Similarity> similarities;
  for (Index i = 0; i < count; ++i) {
    const auto [face, point, axis] = landmarks.stride;
    similarities.push_back(fit({landmarks.data + i * face, {points, 2}, {point, axis}}, targets));
    if (!is_usable(similarities.back())) {
      throw py::value_error("the landmarks of face " + std::to_string(i) +
                            " coincide, or are not finite positions");
    }
  }
  py::array_t<uint8_t> crops({count, size, size, Index{3}});
  const CropProblem problem{pixels_of(image), similarities.data(), view_of<uint8_t, 4>(crops),
                            threads};
  if (count > 0) without_gil(active_instruction_set().cut_crops, problem);
  return crops;
}

}  // namespace

void bind_alignment(py::module_& module) { module.def("align_faces", align_faces); }

}  // namespace facedet
