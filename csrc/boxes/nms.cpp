// Exact greedy NMS: order by score, split by class, suppress.
#include "boxes/sort.h"
#include "boxes/suppress.h"
#include "kernel_table.h"

namespace facedet::FACEDET_ISA {
namespace {

// Writes the indices of the boxes that pass the score threshold, in visiting order.
template <class Score, class T>
Index order_by_score(const NmsProblem<T>& problem, uint32_t* order) {
  using Key = std::make_unsigned_t<SameSizeInt<Score>>;
  const Score* scores = static_cast<const Score*>(problem.scores);
  const Index total = problem.count, stride = problem.score_stride;
  Scratch scratch;
  Keyed<Key>* items = scratch.take<Keyed<Key>>(total);
  Index count = 0;
  if (problem.filter_scores) {
    for (Index i = 0; i < total; ++i) {
      items[count] = {visiting_key<Key>(scores[i * stride]), uint32_t(i)};
      count += scores[i * stride] > problem.score_threshold;
    }
  } else if (stride == 1) {
    for (; count < total; ++count)
      items[count] = {visiting_key<Key>(scores[count]), uint32_t(count)};
  } else {
    for (; count < total; ++count) {
      items[count] = {visiting_key<Key>(scores[count * stride]), uint32_t(count)};
    }
  }
  sort_by_key(items, count);
  for (Index i = 0; i < count; ++i) order[i] = items[i].index;
  return count;
}

// Suppresses among the boxes index_at(0), index_at(1) ... and writes the kept positions.
template <class T, class IndexAt>
Index suppress_among(const NmsProblem<T>& problem, Index count, IndexAt index_at, uint32_t* kept) {
  if (count == 1 || problem.iou_threshold >= 1) {
    count = min(count, problem.max_output);
    for (Index i = 0; i < count; ++i) kept[i] = i;
    return count;
  }
  Scratch scratch;
  Box<T>* boxes = scratch.take<Box<T>>(count + kLanes<T>);
  for (Index i = 0; i < count; ++i) {
    boxes[i] = *as_boxes(problem.boxes + index_at(i) * problem.box_stride);
  }
  return suppress(boxes, count, round_down<T>(problem.iou_threshold), problem.max_output, kept);
}

template <class T>
Index suppress_by_class(const NmsProblem<T>& problem, const uint32_t* order, Index count,
                        uint32_t* kept) {
  Scratch scratch;
  Keyed<uint64_t>* ranks = scratch.take<Keyed<uint64_t>>(count);
  for (Index i = 0; i < count; ++i) ranks[i] = {uint64_t(problem.classes[order[i]]), uint32_t(i)};
  sort_by_key(ranks, count);

  Flags survives(scratch, count);
  for (Index begin = 0, end = 0; begin < count; begin = end) {
    while (end < count && ranks[end].key == ranks[begin].key) ++end;
    const Keyed<uint64_t>* members = ranks + begin;
    const auto index_at = [=](Index i) { return order[members[i].index]; };
    const Index found = suppress_among(problem, end - begin, index_at, kept);
    for (Index i = 0; i < found; ++i) survives.set(members[kept[i]].index);
  }
  Index kept_count = 0;
  for (Index rank = 0; rank < count; ++rank) {
    kept[kept_count] = rank;
    kept_count += survives[rank];
  }
  return min(kept_count, problem.max_output);
}

}  // namespace

template <class T>
Index nms(const NmsProblem<T>& problem, int64_t* kept) {
  if (problem.max_output == 0) return 0;
  Scratch scratch;
  uint32_t* order = scratch.take<uint32_t>(problem.count);
  const Index count = problem.scores_are_double ? order_by_score<double>(problem, order)
                                                : order_by_score<float>(problem, order);
  uint32_t* ranks = scratch.take<uint32_t>(count);
  const Index kept_count =
      problem.classes ? suppress_by_class(problem, order, count, ranks)
                      : suppress_among(problem, count, [=](Index i) { return order[i]; }, ranks);
  for (Index i = 0; i < kept_count; ++i) kept[i] = order[ranks[i]];
  return kept_count;
}

template Index nms(const NmsProblem<float>&, int64_t*);
template Index nms(const NmsProblem<double>&, int64_t*);

}  // namespace facedet::FACEDET_ISA
