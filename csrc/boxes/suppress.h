// Greedy suppression of boxes that are already in visiting order. Each kept box strikes out the
// boxes that it overlaps: all later ones while that pays, then only those that a grid finds near.
#pragma once

#include "boxes/flags.h"
#include "boxes/grid.h"

namespace facedet::FACEDET_ISA {

template <class T>
FACEDET_INLINE uint32_t overlapping(const BoxLanes<T>& keeper, const Box<T>* boxes, T threshold) {
  return greater_bits<T>(overlap(keeper, load_boxes(boxes)), splat(threshold));
}

template <class T>
Index suppress_with_grid(const Box<T>* boxes, Index count, T threshold, Index limit,
                         uint32_t* kept) {
  Scratch scratch;
  const Grid<T> grid(scratch, boxes, count, threshold);
  const Box<T>* slots = grid.slots();
  const uint32_t* cell_starts = grid.cell_starts();
  Flags struck(scratch, count);
  const auto strike = [&](const BoxLanes<T>& keeper, Index slot, Index end) {
    do {
      struck.set_across_words(slot, overlapping(keeper, slots + slot, threshold));
    } while ((slot += kLanes<T>) < end);
  };

  // A batch is looked up in stages, so that its cache misses overlap.
  constexpr int kBatch = 64, kMaxSpans = 1024;
  struct Span {
    uint32_t begin, end;
  } spans[kMaxSpans];
  uint32_t standing[kBatch];
  Index spans_end[kBatch], kept_count = 0;
  for (Index next = 0; next < count;) {
    int batch = 0;
    for (; next < count && batch < kBatch; ++next) {
      standing[batch] = next;
      batch += !struck[grid.slot_of(next)];
    }
    Index span_count = 0;
    for (int i = 0; i < batch; ++i) {
      grid.for_each_span(boxes[standing[i]], [&](uint32_t first_cell, uint32_t end_cell) {
        __builtin_prefetch(cell_starts + first_cell);
        spans[min<Index>(span_count++, kMaxSpans - 1)] = {first_cell, end_cell};
      });
      spans_end[i] = span_count;
      if (span_count >= kMaxSpans) {
        next = standing[i] + 1;
        batch = i + 1;
      }
    }
    for (Index i = 0; i < min<Index>(span_count, kMaxSpans); ++i) {
      spans[i] = {cell_starts[spans[i].begin], cell_starts[spans[i].end]};
      const char* first = reinterpret_cast<const char*>(slots + spans[i].begin);
      for (int line = 0; line <= 4 * kVectorBytes; line += 64) __builtin_prefetch(first + line);
    }
    for (int i = 0; i < batch; ++i) {
      if (struck[grid.slot_of(standing[i])]) continue;
      kept[kept_count] = standing[i];
      if (++kept_count == limit) return kept_count;
      const BoxLanes<T> keeper = splat_box(boxes[standing[i]]);
      if (spans_end[i] < kMaxSpans) {
        for (Index s = i ? spans_end[i - 1] : 0; s < spans_end[i]; ++s) {
          strike(keeper, spans[s].begin, spans[s].end);
        }
      } else {
        grid.for_each_span(boxes[standing[i]], [&](uint32_t first_cell, uint32_t end_cell) {
          strike(keeper, cell_starts[first_cell], cell_starts[end_cell]);
        });
      }
    }
  }
  return kept_count;
}

// Writes the positions of at most `limit` kept boxes, ascending, and returns their number.
// `boxes` is overwritten, and has room for a vector's worth more.
template <class T>
Index suppress(Box<T>* boxes, Index count, T threshold, Index limit, uint32_t* kept) {
  constexpr int kStep = kLanes<T>;
  // Up to this many boxes, or kept boxes, full sweeps cost less than building a grid.
  constexpr Index kFewBoxes = 12 * kStep, kFewSweeps = 2 * kStep;
  constexpr Index kSweepsPerReview = 4;

  Scratch scratch;
  Flags struck(scratch, count);
  for (int i = 0; i < kStep; ++i) boxes[count + i] = {};
  Index kept_count = 0, next = 0, struck_since_review = 0;
  for (; next < count; next = struck.first_clear(next + 1)) {
    if (count - next > kFewBoxes && limit > kFewSweeps && kept_count % kSweepsPerReview == 0) {
      const bool paying = struck_since_review * 2 * kFewSweeps >= kSweepsPerReview * count;
      // On many boxes even a trial costs too much.
      if (kept_count ? !paying || kept_count >= 4 * kFewSweeps : count > 16 * kFewBoxes) break;
      struck_since_review = 0;
    }
    kept[kept_count] = next;
    if (++kept_count == limit) return kept_count;
    const BoxLanes<T> keeper = splat_box(boxes[next]);
    for (Index i = (next + 1) & -kStep; i < count; i += kStep) {
      const uint32_t hits = overlapping(keeper, boxes + i, threshold);
      struck.set(i, hits);
      struck_since_review += __builtin_popcount(hits);
    }
  }
  if (next >= count) return kept_count;
  if (next == 0) return suppress_with_grid(boxes, count, threshold, limit, kept);

  uint32_t* positions = scratch.take<uint32_t>(count);
  Index standing = 0;
  for (Index i = next; i < count; ++i) {
    boxes[standing] = boxes[i];
    positions[standing] = i;
    standing += !struck[i];
  }
  for (int i = 0; i < kStep; ++i) boxes[standing + i] = {};
  uint32_t* rest = kept + kept_count;
  const Index added = suppress_with_grid(boxes, standing, threshold, limit - kept_count, rest);
  for (Index i = 0; i < added; ++i) rest[i] = positions[rest[i]];
  return kept_count + added;
}

}  // namespace facedet::FACEDET_ISA
