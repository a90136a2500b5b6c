// From the heads' cells to faces: threshold, decode, NMS, and a vote on each kept box.
#include "boxes/rule.h"
#include "kernel_table.h"
#include "simd.h"

namespace facedet::FACEDET_ISA {
namespace {

constexpr int kChannels = 5;
constexpr double kSameFaceIou = 0.35;
constexpr float kVotingIou = 0.5;
// A voter has at least this share of its leader's score, so no box depends on the threshold.
constexpr float kVoterShare = 0.5;

// Focal loss inflates doubtful logits. After this map, a score is near the share of such boxes that
// were faces on the photographs held out from training.
constexpr float kLogitGain = 2.5, kLogitShift = -1.25;

Box<float> box_of(const Face& face) { return {face.box[0], face.box[1], face.box[2], face.box[3]}; }

// The candidates of one head, in row order.
struct Candidates {
  const Face* faces;
  const Index* row_starts;  // one more than there are rows
};

Index count_above(const View<float, 3>& head, float logit) {
  Index count = 0;
  for (Index i = 0; i < head.size[0] * head.size[1]; ++i) count += head.data[i * kChannels] > logit;
  return count;
}

// Returns the end of what it wrote.
Face* decode(const FacesProblem& problem, int nth, float lowest_logit, Face* to,
             Index* row_starts) {
  const View<float, 3>& head = problem.heads[nth];
  const auto [stride, centre, unit_side, lowest, highest] = problem.geometry[nth];
  const Face* first = to;
  const float* cell = head.data;
  for (Index row = 0; row < head.size[0]; ++row) {
    row_starts[row] = to - first;
    for (Index column = 0; column < head.size[1]; ++column, cell += kChannels) {
      if (!(cell[0] > lowest_logit)) continue;
      const float x = centre + (column + cell[1]) * stride, y = centre + (row + cell[2]) * stride;
      const float width = unit_side * __builtin_expf(cell[3]);
      const float height = unit_side * __builtin_expf(cell[4]);
      *to = {{max(x - width / 2, 0.0f), max(y - height / 2, 0.0f),
              min(x + width / 2, problem.width), min(y + height / 2, problem.height)},
             1 / (1 + __builtin_expf(-(kLogitGain * cell[0] + kLogitShift)))};
      to += height >= lowest && height <= highest && to->box[2] > to->box[0] &&
            to->box[3] > to->box[1];
    }
  }
  row_starts[head.size[0]] = to - first;
  return to;
}

// The mean of the boxes that agree with the leader's, weighted by score.
Face vote(const FacesProblem& problem, const Candidates* candidates, const Face& leader) {
  double sums[4] = {}, total = 0;
  const auto add = [&](const Face& voter) {
    for (int i = 0; i < 4; ++i) sums[i] += double(voter.score) * voter.box[i];
    total += voter.score;
  };
  add(leader);
  for (int nth = 0; nth < problem.head_count; ++nth) {
    const HeadGeometry& geometry = problem.geometry[nth];
    const auto start_at = [&](float y, int margin) {
      const Index row = Index((y - geometry.centre) / geometry.stride + 1) + margin;
      return candidates[nth].row_starts[clamp<Index>(row, 0, problem.heads[nth].size[0])];
    };
    for (Index i = start_at(leader.box[1], -1), end = start_at(leader.box[3], 1); i < end; ++i) {
      const Face& voter = candidates[nth].faces[i];
      if (voter.box[0] < leader.box[2] && voter.box[2] > leader.box[0] && &voter != &leader &&
          voter.score > kVoterShare * leader.score &&
          overlap(box_of(leader), box_of(voter)) > kVotingIou) {
        add(voter);
      }
    }
  }
  Face mean = leader;
  for (int i = 0; i < 4; ++i) mean.box[i] = sums[i] / total;
  return mean;
}

}  // namespace

View<Face, 1> find_faces(const FacesProblem& problem, Scratch& scratch) {
  const double lowest_score = max(kVoterShare * problem.threshold, 1e-30);
  const float lowest_logit =
      (__builtin_log(lowest_score / (1 - lowest_score)) - kLogitShift) / kLogitGain;
  Index room = 0;
  for (int i = 0; i < problem.head_count; ++i) room += count_above(problem.heads[i], lowest_logit);
  Face *all = scratch.take<Face>(room), *end = all;
  Candidates* candidates = scratch.take<Candidates>(problem.head_count);
  for (int i = 0; i < problem.head_count; ++i) {
    Index* row_starts = scratch.take<Index>(problem.heads[i].size[0] + 1);
    candidates[i] = {end, row_starts};
    end = decode(problem, i, lowest_logit, end, row_starts);
  }

  constexpr Index kStride = sizeof(Face) / sizeof(float);
  const Index count = end - all;
  int64_t* kept = scratch.take<int64_t>(count);
  const Index found = count == 0
                          ? 0
                          : nms<float>({all->box, kStride, &all->score, kStride, false, nullptr,
                                        count, kSameFaceIou, true, problem.threshold, count, 1},
                                       kept);
  Face* faces = scratch.take<Face>(found);
  for (Index i = 0; i < found; ++i) faces[i] = vote(problem, candidates, all[kept[i]]);
  return {faces, {found}, {1}};
}

}  // namespace facedet::FACEDET_ISA
