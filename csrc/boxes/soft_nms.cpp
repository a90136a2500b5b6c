// Soft-NMS: take the best box, decay its neighbours' scores, repeat.
#include <algorithm>

#include "boxes/grid.h"
#include "kernel_table.h"

namespace facedet::FACEDET_ISA {
namespace {

template <class T>
struct Candidate {
  T score;
  uint32_t box;

  bool operator<(const Candidate& other) const {
    return score != other.score ? score < other.score : box > other.box;
  }
};

}  // namespace

template <class T>
Index soft_nms(const SoftNmsProblem<T>& problem, int64_t* kept, T* kept_scores) {
  constexpr int kStep = kLanes<T>;
  const T floor = problem.score_threshold;
  const T threshold = problem.gaussian ? 0 : round_down<T>(problem.iou_threshold);
  Scratch scratch;
  Box<T>* boxes = scratch.take<Box<T>>(problem.count);
  uint32_t* indices = scratch.take<uint32_t>(problem.count);
  Index count = 0;
  for (Index i = 0; i < problem.count; ++i) {
    if (!(problem.scores[i] > floor)) continue;
    boxes[count] = as_boxes(problem.boxes)[i];
    indices[count++] = i;
  }

  Grid<T> grid(scratch, boxes, count, min<T>(threshold, 1));
  grid.fill_slots(boxes, count);
  T* scores = scratch.take_zeroed<T>(count + kStep);  // by slot; zero once taken
  uint32_t* decayed_in_round = scratch.take_zeroed<uint32_t>(count);
  Candidate<T>* heap = scratch.take<Candidate<T>>(count);
  for (Index i = 0; i < count; ++i) {
    heap[i] = {problem.scores[indices[i]], uint32_t(i)};
    scores[grid.slot_of(i)] = heap[i].score;
  }
  std::make_heap(heap, heap + count);

  Index kept_count = 0;
  while (count > 0) {
    std::pop_heap(heap, heap + count);
    const Candidate<T> best = heap[--count];
    T& score = scores[grid.slot_of(best.box)];
    if (!(score > floor)) continue;
    // Scores only fall, so an entry is brought up to date when it reaches the top.
    if (score != best.score) {
      heap[count++].score = score;
      std::push_heap(heap, heap + count);
      continue;
    }
    kept[kept_count] = indices[best.box];
    kept_scores[kept_count++] = score;
    score = 0;

    BoxLanes<T> keeper = splat_box(boxes[best.box]);
    grid.for_each_span(boxes[best.box], [&](uint32_t first_cell, uint32_t end_cell) {
      const Index end = grid.cell_starts()[end_cell];
      for (Index first = grid.cell_starts()[first_cell]; first < end; first += kStep) {
        const uint32_t standing = greater_bits<T>(load(scores + first), splat(floor));
        if (standing == 0) continue;
        const Vec<T> iou = overlap(keeper, load_boxes(grid.slots() + first));
        for (uint32_t hits = standing & greater_bits<T>(iou, splat(threshold)); hits;
             hits &= hits - 1) {
          const int lane = __builtin_ctz(hits);
          if (decayed_in_round[first + lane] == kept_count) continue;  // spans may overlap
          decayed_in_round[first + lane] = kept_count;
          const double shared = iou[lane];
          scores[first + lane] *=
              T(problem.gaussian ? __builtin_exp(-shared * shared / problem.sigma) : 1 - shared);
        }
      }
    });
  }
  return kept_count;
}

template Index soft_nms(const SoftNmsProblem<float>&, int64_t*, float*);
template Index soft_nms(const SoftNmsProblem<double>&, int64_t*, double*);

}  // namespace facedet::FACEDET_ISA
