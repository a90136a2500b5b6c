// From candidates and the refiner's outputs to faces: a new score and box for each, and NMS.
#include "boxes/problems.h"
#include "kernel_table.h"
#include "simd.h"

namespace facedet::FACEDET_ISA {
namespace {

// A float32 score can be 1, which has no logit.
constexpr float kHighestScore = 1 - 0x1p-23f;
constexpr float kUnit = 1 / 16.0f;  // as in `detector/refiner_network.py`

float refined_score(const RefiningProblem& problem, float first_score, float logit) {
  const float logit_share = problem.blend.logit_share,
              candidate_share = problem.blend.candidate_share;
  const float below_one = min(first_score, kHighestScore);
  const float first_logit = __builtin_logf(below_one / (1 - below_one));
  const float mean = first_logit + logit_share * (logit - first_logit);
  const HeadLayout& layout = problem.layout;
  const float score = 1 / (1 + __builtin_expf(-(layout.logit_gain * mean + layout.logit_shift)));
  return first_score / candidate_share < score ? first_score / candidate_share : score;
}

}  // namespace

Faces refine_faces(const RefiningProblem& problem, Scratch& scratch) {
  const HeadLayout& layout = problem.layout;
  Face* faces = scratch.take<Face>(problem.count);
  float* extras = scratch.take<float>(problem.count * layout.extra_count);
  Index count = 0;
  for (Index nth = 0; nth < problem.count; ++nth) {
    const float* cell = problem.outputs + nth * (kFirstExtraChannel + layout.extra_count);
    const float* first_box = problem.boxes + nth * kBoxChannels;
    const auto [left, top, right, bottom] = problem.regions[nth];
    const float centre[] = {(left + right) / 2.0f, (top + bottom) / 2.0f};
    const float size[] = {float(right - left), float(bottom - top)};
    const float limit[] = {problem.width, problem.height};

    Face& face = faces[count];
    face.score = refined_score(problem, problem.scores[nth], cell[0]);
    for (int i = 0; i < kBoxChannels; ++i) {
      const int axis = i % 2;
      const float half = __builtin_expf(kUnit * cell[3 + axis]) / 2;
      const float offset = kUnit * cell[1 + axis] + (i < 2 ? -half : half);
      const float edge = centre[axis] + offset * size[axis];
      const float mean = first_box[i] + problem.blend.box_share * (edge - first_box[i]);
      face.box[i] = clamp(mean, 0.0f, limit[axis]);
    }
    if (!(face.box[2] > face.box[0] && face.box[3] > face.box[1])) continue;
    face.extras = extras;
    const float height = first_box[3] - first_box[1];
    const float share =
        clamp(problem.blend.small_face / height, problem.blend.least_extra_share, 1.0f);
    for (int i = 0; i < layout.extra_count; ++i) {
      const float value = cell[kFirstExtraChannel + i];
      const int axis = layout.extras[i] == Decoding::kBoxY;
      const float position = centre[axis] + value * kUnit * size[axis];
      const float own = layout.extras[i] == Decoding::kPlain ? value : position;
      const float first = problem.extras[nth * layout.extra_count + i];
      *extras++ = first + share * (own - first);
    }
    ++count;
  }
  if (count == 0) return {faces, {0}, {1}};

  constexpr Index kStride = sizeof(Face) / sizeof(float);
  int64_t* kept = scratch.take<int64_t>(count);
  const Index found = nms<float>({faces->box, kStride, &faces->score, kStride, false, nullptr,
                                  count, kSameFaceIou, true, problem.threshold, count, 1},
                                 kept);
  Face* best_first = scratch.take<Face>(found);
  for (Index i = 0; i < found; ++i) best_first[i] = faces[kept[i]];
  return {best_first, {found}, {1}};
}

}  // namespace facedet::FACEDET_ISA
