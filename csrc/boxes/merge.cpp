// Greedy merging: NMS in which each kept box absorbs those that it suppresses.
#include "boxes/lanes.h"
#include "kernel_table.h"

namespace facedet::FACEDET_ISA {
namespace {

template <class T>
void take_unions(const MergeProblem<T>& problem) {
  Box<T>* merged = reinterpret_cast<Box<T>*>(problem.merged);
  for (Index i = 0; i < problem.nms.count; ++i) {
    const Box<T>& box = as_boxes(problem.nms.boxes)[i];
    Box<T>& all = merged[problem.groups[i]];
    all = {min(box.x1, all.x1), min(box.y1, all.y1), max(box.x2, all.x2), max(box.y2, all.y2)};
  }
}

// Sums offsets from the leader, so that a box on its own comes back unchanged.
template <class Score, class T>
void take_means(const MergeProblem<T>& problem, Index group_count) {
  struct Sums {
    double offsets[4], weight;
  };
  const NmsProblem<T>& nms = problem.nms;
  Scratch scratch;
  Sums* sums = scratch.take_zeroed<Sums>(group_count);
  for (Index i = 0; i < nms.count; ++i) {
    const Index group = problem.groups[i];
    const double weight =
        max<double>(0, static_cast<const Score*>(nms.scores)[i * nms.score_stride]);
    sums[group].weight += weight;
    if (problem.kept[group] == i) continue;
    for (int side = 0; side < 4; ++side) {
      const double offset = double{nms.boxes[4 * i + side]} - problem.merged[4 * group + side];
      sums[group].offsets[side] += weight * offset;
    }
  }
  for (Index group = 0; group < group_count; ++group) {
    const auto& [offsets, weight] = sums[group];
    if (!(weight > 0 && weight < kInfinity<double>)) continue;
    for (int side = 0; side < 4; ++side) problem.merged[4 * group + side] += offsets[side] / weight;
  }
}

}  // namespace

template <class T>
Index merge_boxes(const MergeProblem<T>& problem) {
  NmsProblem<T> suppression = problem.nms;
  suppression.leaders = problem.groups;
  const Index group_count = nms(suppression, problem.kept);

  Scratch scratch;
  uint32_t* group_led_by = scratch.take<uint32_t>(suppression.count);
  for (Index group = 0; group < group_count; ++group) {
    const Index leader = problem.kept[group];
    group_led_by[leader] = group;
    reinterpret_cast<Box<T>*>(problem.merged)[group] = as_boxes(suppression.boxes)[leader];
  }
  for (Index i = 0; i < suppression.count; ++i) problem.groups[i] = group_led_by[problem.groups[i]];

  if (!problem.weighted) {
    take_unions(problem);
  } else if (suppression.scores_are_double) {
    take_means<double>(problem, group_count);
  } else {
    take_means<float>(problem, group_count);
  }
  return group_count;
}

template Index merge_boxes(const MergeProblem<float>&);
template Index merge_boxes(const MergeProblem<double>&);

}  // namespace facedet::FACEDET_ISA
