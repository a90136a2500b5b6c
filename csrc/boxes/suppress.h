// Greedy suppression within one class. Each kept box strikes out the boxes that it overlaps: among
// few boxes it looks at all later ones, and among many only at those that a grid finds near.
#pragma once

#include "boxes/candidates.h"
#include "boxes/flags.h"
#include "boxes/grid.h"
#include "threads.h"

namespace facedet::FACEDET_ISA {

template <class T>
FACEDET_INLINE uint32_t overlapping(const BoxLanes<T>& keeper, const Box<T>* boxes, T threshold) {
  return greater_bits<T>(overlap(keeper, load_boxes(boxes)), splat(threshold));
}

// Sorts the items, writes the first `limit` indices and returns how many that is.
template <class Key>
Index write_in_order(Keyed<Key>* items, Index count, Index limit, int64_t* to) {
  sort_by_key(items, count);
  for (Index i = 0; i < min(count, limit); ++i) to[i] = items[i].index;
  return min(count, limit);
}

template <class T, class Key>
Index suppress_by_sweeps(const Candidates<T, Key>& candidates, T threshold, int64_t* kept) {
  constexpr int kStep = kLanes<T>;
  const Index count = candidates.count;
  Scratch scratch;
  Keyed<Key>* order = scratch.take<Keyed<Key>>(count);
  for (Index i = 0; i < count; ++i) order[i] = {candidates.keys[i], candidates.indices[i]};
  if (threshold >= 1 || count == 1)
    return write_in_order(order, count, candidates.problem.max_output, kept);
  sort_by_key(order, count);

  Box<T>* boxes = scratch.take<Box<T>>(count + kStep);
  for (Index i = 0; i < count; ++i) boxes[i] = candidates.box(order[i].index);
  for (int i = 0; i < kStep; ++i) boxes[count + i] = {};
  Flags struck(scratch, count);
  Index kept_count = 0;
  for (Index next = 0; next < count; next = struck.first_clear(next + 1)) {
    kept[kept_count] = order[next].index;
    if (++kept_count == candidates.problem.max_output) break;
    BoxLanes<T> keeper = splat_box(boxes[next]);
    for (Index i = (next + 1) & -kStep; i < count; i += kStep) {
      struck.set(i, overlapping(keeper, boxes + i, threshold));
    }
  }
  return kept_count;
}

// Beyond this many, the work waits on memory.
constexpr Index kBoxesInCache = 1 << 17;

template <class Key>
struct Placed {
  Key key;
  uint32_t index, slot;
};

// Visits boxes that are in order, keeping those that are still standing.
template <class T>
class GridVisitor {
 public:
  GridVisitor(Scratch& scratch, const Grid<T>& grid, Index count, T threshold)
      : struck(scratch, count),
        grid_(grid),
        threshold_(threshold),
        beyond_caches_(count > kBoxesInCache) {}

  // Returns the new end of the kept indices, which is at most `limit`.
  template <class Key>
  int64_t* visit(const Placed<Key>* next, const Placed<Key>* end, int64_t* kept, int64_t* limit) {
    const Box<T>* slots = grid_.slots();
    const uint32_t* cell_starts = grid_.cell_starts();
    // A batch is looked up in stages, so that its cache misses overlap.
    const Placed<Key>* standing[kBatch];
    Span spans[kMaxSpans];
    Index spans_end[kBatch];
    while (next < end) {
      int batch = 0;
      for (; next < end && batch < kBatch; ++next) {
        if (end - next > kBatch) __builtin_prefetch(slots + next[kBatch].slot);
        standing[batch] = next;
        batch += !struck[next->slot];
      }
      Index span_count = 0;
      for (int i = 0; i < batch; ++i) {
        grid_.for_each_span(slots[standing[i]->slot], [&](uint32_t first_cell, uint32_t end_cell) {
          __builtin_prefetch(cell_starts + first_cell);
          spans[min<Index>(span_count++, kMaxSpans - 1)] = {first_cell, end_cell};
        });
        spans_end[i] = span_count;
        if (span_count >= kMaxSpans) {  // this box ends the batch, and is looked up again below
          next = standing[i] + 1;
          batch = i + 1;
        }
      }
      for (Index i = 0; i < min<Index>(span_count, kMaxSpans); ++i) {
        spans[i] = {cell_starts[spans[i].begin], cell_starts[spans[i].end]};
        const char* first = reinterpret_cast<const char*>(slots + spans[i].begin);
        for (int line = 0; line <= 4 * kVectorBytes; line += 64) __builtin_prefetch(first + line);
        if (!beyond_caches_) continue;
        const Index bytes = min<Index>((spans[i].end - spans[i].begin) * sizeof(Box<T>), 2048);
        for (Index line = 4 * kVectorBytes + 64; line < bytes + 4 * kVectorBytes; line += 64) {
          __builtin_prefetch(first + line, 0, 2);
        }
      }
      for (int i = 0; i < batch; ++i) {
        if (struck[standing[i]->slot]) continue;
        *kept = standing[i]->index;
        if (++kept == limit) return kept;
        const Box<T>& box = slots[standing[i]->slot];
        BoxLanes<T> keeper = splat_box(box);
        if (spans_end[i] < kMaxSpans) {
          for (Index s = i ? spans_end[i - 1] : 0; s < spans_end[i]; ++s) strike(keeper, spans[s]);
        } else {
          grid_.for_each_span(box, [&](uint32_t first_cell, uint32_t end_cell) {
            strike(keeper, {cell_starts[first_cell], cell_starts[end_cell]});
          });
        }
      }
    }
    return kept;
  }

  Flags struck;  // by slot

 private:
  static constexpr int kBatch = 32, kMaxSpans = 1024;
  struct Span {
    uint32_t begin, end;
  };

  // Reading past the span is harmless: the rule is exact for any box, and visited ones are settled.
  FACEDET_INLINE void strike(const BoxLanes<T>& keeper, Span span) {
    Index slot = span.begin;
    do {
      struck.set_across_words(slot, overlapping(keeper, grid_.slots() + slot, threshold_));
    } while ((slot += kLanes<T>) < span.end);
  }

  const Grid<T>& grid_;
  const T threshold_;
  const bool beyond_caches_;
};

// A counting sort by the leading bits that differ. `bin_ends` starts as zeros.
template <class T, class Key>
void bin_by_key(const Candidates<T, Key>& candidates, const Grid<T>& grid, Index bins,
                uint32_t* bin_ends, Placed<Key>* binned) {
  const Index count = candidates.count;
  const Key* keys = candidates.keys;
  const auto [lowest, bits] = key_range(count, [=](Index i) { return keys[i]; });
  const int shift = max(bits - bit_width(bins - 1), 0);
  for (Index i = 0; i < count; ++i) ++bin_ends[(keys[i] - lowest) >> shift];
  counts_to_starts(bin_ends, bins);
  for (Index i = 0; i < count; ++i) {
    Placed<Key>* place = binned + bin_ends[(keys[i] - lowest) >> shift]++;
    __builtin_prefetch(place + 8, 1);
    *place = {keys[i], candidates.indices[i], grid.slot_of(i)};
  }
}

// Boxes are only binned by score. A run of bins is sorted when its turn comes, without the boxes
// that were struck out meanwhile, which are most of a detector's.
template <class T, class Key>
Index suppress_with_grid(const Candidates<T, Key>& candidates, T threshold, int64_t* kept) {
  const Index count = candidates.count;

  Scratch scratch;
  const Box<T>* boxes = as_boxes(candidates.problem.boxes);
  if (count != candidates.problem.count || candidates.problem.box_stride != 4) {
    Box<T>* gathered = scratch.take<Box<T>>(count);
    for (Index i = 0; i < count; ++i) gathered[i] = candidates.box(candidates.indices[i]);
    boxes = gathered;
  }
  Grid<T> grid(scratch, boxes, count, threshold);
  const Index bins = Index{1} << clamp(bit_width(count) - 4, 7, 10);
  uint32_t* bin_ends = scratch.take_zeroed<uint32_t>(bins);
  Placed<Key>* binned = scratch.take<Placed<Key>>(count);
  // Where these two wait on memory, they are worth a thread each.
  parallel_for(count > kBoxesInCache ? candidates.problem.threads : 1, 2,
               [&](Index begin, Index end) {
                 if (begin == 0) grid.fill_slots(boxes, count);
                 if (end == 2) bin_by_key(candidates, grid, bins, bin_ends, binned);
               });

  GridVisitor<T> visitor(scratch, grid, count, threshold);
  int64_t *kept_end = kept, *limit = kept + min(count, candidates.problem.max_output);
  const Index shortest_run = clamp<Index>(count / 32, 64, 4096);
  for (Index bin = 0, next = 0; next < count && kept_end < limit; ++bin) {
    const Index end = bin_ends[bin];
    if (end < min(next + shortest_run, count)) continue;
    Placed<Key>* run = binned + next;
    Index standing = 0;
    for (; next < end; ++next) {
      const Placed<Key> item = binned[next];
      run[standing] = item;
      standing += !visitor.struck[item.slot];
    }
    sort_by_key(run, standing);
    kept_end = visitor.visit(run, run + standing, kept_end, limit);
  }
  return kept_end - kept;
}

// Writes the indices of the kept boxes, in visiting order, and returns their number.
template <class T, class Key>
Index suppress(const Candidates<T, Key>& candidates, int64_t* kept) {
  constexpr Index kFewBoxes = 16 * kLanes<T>;  // sweeping them all costs less than a grid
  const NmsProblem<T>& problem = candidates.problem;
  if (problem.metric != Metric::kIou || problem.rotated || problem.leaders) {
    return suppress_with_tree(candidates, kept);
  }
  const T threshold = round_down<T>(min(problem.iou_threshold, 1.0));
  return candidates.count <= kFewBoxes || threshold >= 1
             ? suppress_by_sweeps(candidates, threshold, kept)
             : suppress_with_grid(candidates, threshold, kept);
}

}  // namespace facedet::FACEDET_ISA
