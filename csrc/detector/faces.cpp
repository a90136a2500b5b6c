// From the heads' cells to faces: threshold, decode, NMS, and a vote on each kept box.
#include "boxes/problems.h"
#include "boxes/rule.h"
#include "kernel_table.h"
#include "simd.h"

namespace facedet::FACEDET_ISA {
namespace {

constexpr float kVotingIou = 0.5;
// A voter has at least this share of its leader's score, so no box depends on the threshold.
constexpr float kVoterShare = 0.5;

// A cell that scores enough to vote.
struct Candidate {
  float box[kBoxChannels], score;  // the box is clipped to the image
  float x, y, width, height;       // its centre and sides before that
  const float* extras;             // as the head gave them

  Box<float> corners() const { return {box[0], box[1], box[2], box[3]}; }

  float extra(int nth, Decoding decoding) const {
    if (decoding == Decoding::kBoxX) return x + extras[nth] * width;
    if (decoding == Decoding::kBoxY) return y + extras[nth] * height;
    return extras[nth];
  }
};

// The candidates of one head, in row order.
struct HeadCandidates {
  const Candidate* cells;
  const Index* row_starts;  // one more than there are rows
};

// The cells of a head whose logits are high enough, as row * columns + column.
View<Index, 1> cells_above(const View<float, 3>& head, float logit, Scratch& scratch) {
  const Index cells = head.size[0] * head.size[1], channels = head.size[2];
  Index *found = scratch.take<Index>(cells), count = 0;
  for (Index i = 0; i < cells; ++i) {
    if (head.data[i * channels] > logit) found[count++] = i;
  }
  return {found, {count}, {1}};
}

// Returns the end of what it wrote.
Candidate* decode(const FacesProblem& problem, int nth, const View<Index, 1>& cells, Candidate* to,
                  Index* row_starts) {
  const View<float, 3>& head = problem.heads[nth];
  const HeadLayout& layout = problem.layout;
  const auto [stride, centre, unit_side, lowest, highest] = problem.geometry[nth];
  const Candidate* first = to;
  const Index *next = cells.data, *end = next + cells.size[0], columns = head.size[1];
  for (Index row = 0; row < head.size[0]; ++row) {
    row_starts[row] = to - first;
    for (; next < end && *next < (row + 1) * columns; ++next) {
      const float* cell = head.data + *next * head.size[2];
      const Index column = *next - row * columns;
      const float x = centre + (column + cell[1]) * stride, y = centre + (row + cell[2]) * stride;
      const float width = unit_side * __builtin_expf(cell[3]);
      const float height = unit_side * __builtin_expf(cell[4]);
      const float left = max(x - width / 2, 0.0f), right = min(x + width / 2, problem.width);
      const float top = max(y - height / 2, 0.0f), bottom = min(y + height / 2, problem.height);
      if (!(height >= lowest && height <= highest && right > left && bottom > top)) continue;
      const float logit = layout.logit_gain * cell[0] + layout.logit_shift;
      const float score = 1 / (1 + __builtin_expf(-logit));
      *to++ = {{left, top, right, bottom}, score, x, y, width, height, cell + kFirstExtraChannel};
    }
  }
  row_starts[head.size[0]] = to - first;
  return to;
}

// The mean of the candidates that agree with the leader, weighted by score. `extra_sums` is
// workspace, and `extras` receives the face's own.
Face vote(const FacesProblem& problem, const HeadCandidates* candidates, const Candidate& leader,
          double* extra_sums, float* extras) {
  const HeadLayout& layout = problem.layout;
  double box_sums[kBoxChannels] = {}, total = 0;
  for (int i = 0; i < layout.extra_count; ++i) extra_sums[i] = 0;
  const auto add = [&](const Candidate& voter) {
    const double weight = voter.score;
    for (int i = 0; i < kBoxChannels; ++i) box_sums[i] += weight * voter.box[i];
    for (int i = 0; i < layout.extra_count; ++i) {
      extra_sums[i] += weight * voter.extra(i, layout.extras[i]);
    }
    total += weight;
  };
  add(leader);
  for (int nth = 0; nth < problem.head_count; ++nth) {
    const HeadGeometry& geometry = problem.geometry[nth];
    const auto start_at = [&](float y, int margin) {
      const Index row = Index((y - geometry.centre) / geometry.stride + 1) + margin;
      return candidates[nth].row_starts[clamp<Index>(row, 0, problem.heads[nth].size[0])];
    };
    for (Index i = start_at(leader.box[1], -1), end = start_at(leader.box[3], 1); i < end; ++i) {
      const Candidate& voter = candidates[nth].cells[i];
      if (voter.box[0] < leader.box[2] && voter.box[2] > leader.box[0] && &voter != &leader &&
          voter.score > kVoterShare * leader.score &&
          overlap(leader.corners(), voter.corners()) > kVotingIou) {
        add(voter);
      }
    }
  }
  Face mean{{}, leader.score, extras};
  for (int i = 0; i < kBoxChannels; ++i) mean.box[i] = box_sums[i] / total;
  for (int i = 0; i < layout.extra_count; ++i) extras[i] = extra_sums[i] / total;
  return mean;
}

}  // namespace

View<Face, 1> find_faces(const FacesProblem& problem, Scratch& scratch) {
  const HeadLayout& layout = problem.layout;
  const double lowest_score = max(kVoterShare * problem.threshold, 1e-30);
  const float lowest_logit =
      (__builtin_log(lowest_score / (1 - lowest_score)) - layout.logit_shift) / layout.logit_gain;
  auto* cells = scratch.take<View<Index, 1>>(problem.head_count);
  Index room = 0;
  for (int i = 0; i < problem.head_count; ++i) {
    cells[i] = cells_above(problem.heads[i], lowest_logit, scratch);
    room += cells[i].size[0];
  }
  Candidate *all = scratch.take<Candidate>(room), *end = all;
  HeadCandidates* candidates = scratch.take<HeadCandidates>(problem.head_count);
  for (int i = 0; i < problem.head_count; ++i) {
    Index* row_starts = scratch.take<Index>(problem.heads[i].size[0] + 1);
    candidates[i] = {end, row_starts};
    end = decode(problem, i, cells[i], end, row_starts);
  }

  constexpr Index kStride = sizeof(Candidate) / sizeof(float);
  const Index count = end - all;
  int64_t* kept = scratch.take<int64_t>(count);
  const Index found = count == 0
                          ? 0
                          : nms<float>({all->box, kStride, &all->score, kStride, false, nullptr,
                                        count, kSameFaceIou, true, problem.threshold, count, 1},
                                       kept);
  Face* faces = scratch.take<Face>(found);
  double* extra_sums = scratch.take<double>(layout.extra_count);
  float* extras = scratch.take<float>(found * layout.extra_count);
  for (Index i = 0; i < found; ++i) {
    faces[i] = vote(problem, candidates, all[kept[i]], extra_sums, extras + i * layout.extra_count);
  }
  return {faces, {found}, {1}};
}

}  // namespace facedet::FACEDET_ISA
