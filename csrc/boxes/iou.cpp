// IoU and its penalised forms, as matrices and as aligned pairs, and the best match of each box.
#include "boxes/sieve.h"
#include "kernel_table.h"
#include "scratch.h"
#include "threads.h"

namespace facedet::FACEDET_ISA {
namespace {

template <IouKind Kind, class T>
void fill_pairs(T* out, const Box<T>* first, const Box<T>* second, Index count, T eps) {
  for (Index i = 0; i < count; i += kLanes<T>) {
    const Vec<T> value = similarity<Kind>(measure<Kind>(load_boxes(first + i, count - i)),
                                          measure<Kind>(load_boxes(second + i, count - i)), eps);
    store_first(out + i, value, lanes_before<T>(count, i));
  }
}

// For less than a vector of columns: each vector holds several whole rows.
template <IouKind Kind, class T>
void fill_narrow(T* out, const Box<T>* rows, Index row_count, const Box<T>* columns, int width,
                 T eps) {
  const auto spread = [](const Measured<Vec<T>>& from, IntVec<T> lanes) {
    const auto pick = [&](Vec<T> value) { return permute<T>(value, lanes); };
    BoxLanes<T> box{pick(from.box.x1), pick(from.box.y1), pick(from.box.x2), pick(from.box.y2)};
    return Measured<Vec<T>>{box, pick(from.size), pick(from.angle)};
  };
  IntVec<T> row_of_lane[kLanes<T>] = {};
  Measured<Vec<T>> column_lanes[kLanes<T>];
  Measured<Vec<T>> all_columns = measure<Kind>(load_boxes(columns, width));
  for (int part = 0; part < width; ++part) {
    const IntVec<T> cell = lane_numbers<T>() + part * kLanes<T>;
    row_of_lane[part] = cell / width;
    column_lanes[part] = spread(all_columns, cell - row_of_lane[part] * width);
  }
  for (Index row = 0; row < row_count; row += kLanes<T>) {
    Measured<Vec<T>> block = measure<Kind>(load_boxes(rows + row, row_count - row));
    for (int part = 0; part < width; ++part) {
      const Index at = row * width + part * kLanes<T>;
      const Vec<T> value =
          similarity<Kind>(spread(block, row_of_lane[part]), column_lanes[part], eps);
      store_first(out + at, value, lanes_before<T>(row_count * width, at));
    }
  }
}

// Several rows at once share the loads of the columns.
template <IouKind Kind, int Rows, bool Guarded, class T>
void fill_rows(T* out, Index pitch, const Box<T>* rows, const Measured<Vec<T>>* columns,
               Index width, T eps) {
  Measured<Vec<T>> boxes[Rows];
  for (int row = 0; row < Rows; ++row) boxes[row] = splat_measured<Kind>(rows[row]);
  const Vec<T> zero = opaque(Vec<T>{});
  const auto fill_vector = [&](Index at, int lanes) __attribute__((always_inline)) {
    Measured<Vec<T>> column = *columns++;
    FACEDET_UNROLL
    for (int row = 0; row < Rows; ++row) {
      store_first(out + row * pitch + at, similarity<Kind, Guarded>(boxes[row], column, eps, zero),
                  lanes);
    }
  };
  Index at = 0;
  for (; at + kLanes<T> <= width; at += kLanes<T>) fill_vector(at, kLanes<T>);
  if (at < width) fill_vector(at, width - at);
}

// Whether the box has an IoU of exactly 0 with any such box that it does not meet.
template <class T>
bool is_ordinary(const Box<T>& box) {
  constexpr T kLimit = 1e18;
  return (box.x1 > -kLimit) & (box.x1 <= box.x2) & (box.x2 < kLimit) & (box.y1 > -kLimit) &
         (box.y1 <= box.y2) & (box.y2 < kLimit);
}

// Below this many vectors, a matrix is likely to fit the caches, and its rows are quickly filled.
constexpr Index kShortRow = 96;

// For at least one vector. memset is slow to start, but faster on memory that is in no cache.
template <class T>
FACEDET_INLINE void zero_row(T* row, Index width) {
  constexpr int kStep = kLanes<T>;
  if (width > (kShortRow - 1) * kStep) {
    __builtin_memset(row, 0, width * sizeof(T));
    return;
  }
  const Vec<T> zero = opaque(Vec<T>{});
  const Index first_aligned = -reinterpret_cast<uintptr_t>(row) % kVectorBytes / sizeof(T);
  store(row, zero);
#pragma GCC unroll 4
  for (Index at = first_aligned; at + kStep <= width; at += kStep) store(row + at, zero);
  store(row + width - kStep, zero);
}

// In a large scene most pairs are apart. So this zeroes each row, and computes only the vectors
// that the sieve finds. Returns how many rows it filled before that stopped paying.
template <IouKind Kind, class T>
Index fill_sparse(T* out, Index pitch, const Box<T>* rows, Index row_count, const Box<T>* columns,
                  const Measured<Vec<T>>* strip, Index width) {
  constexpr Index kMostInHundred = 25;
  const Index vectors = ceil_div(width, kLanes<T>);
  // Short rows leave less to save, so they must be more, and emptier, to pay for the sieve.
  const bool is_short = vectors < kShortRow;
  if (vectors < kShortRow / 2 || row_count < (is_short ? 400 : 200)) return 0;
  const Index sampled_rows = is_short ? 12 : 4;
  Index met = 0;
  for (Index i = 0; i < sampled_rows; ++i) {
    BoxLanes<T> row = splat_box(rows[i * row_count / sampled_rows]);
    for (Index v = 0; v < vectors; ++v) {
      met += greater_bits<T>(intersection(row, strip[v].box), Vec<T>{}) != 0;
    }
  }
  const Index caution = is_short ? 5 : 2;  // the sieve passes about twice as many as meet
  if (100 * caution * met > kMostInHundred * sampled_rows * vectors) return 0;
  Box<T> bounds = columns[0];
  for (const Box<T>* box = columns; box < columns + width; ++box) {
    if (!is_ordinary(*box)) return 0;
    bounds = {min(bounds.x1, box->x1), min(bounds.y1, box->y1), max(bounds.x2, box->x2),
              max(bounds.y2, box->y2)};
  }
  Scratch scratch;
  const Sieve<T> sieve(scratch, strip, vectors, bounds);
  int32_t* found = scratch.take<int32_t>(vectors);
  Index row = 0;
  for (Index computed = 0; row < row_count && is_ordinary(rows[row]); ++row, out += pitch) {
    if (100 * computed > kMostInHundred * (row + 32) * vectors) break;
    Measured<Vec<T>> box = splat_measured<Kind>(rows[row]);
    const Index count = sieve.sift(rows[row], found);
    zero_row(out, width);
    for (Index i = 0; i < count; ++i) {
      const Index at = found[i] * kLanes<T>;
      store_first(out + at, similarity<Kind>(box, strip[found[i]], T{}),
                  lanes_before<T>(width, at));
    }
    computed += count;
  }
  return row;
}

template <IouKind Kind, class T>
void fill_matrix(T* out, Index pitch, const Box<T>* rows, Index row_count, const Box<T>* columns,
                 Index width, T eps) {
  constexpr int kStep = kLanes<T>, kRows = Kind == IouKind::kIou ? kVectorRegisters / 8 : 1;
  if (pitch < kStep) return fill_narrow<Kind>(out, rows, row_count, columns, width, eps);
  // With few rows a strip should stay in L1. With many, long runs of stores matter more.
  const Index strip_width = row_count < 32 ? 1024 : 8192;
  Scratch scratch;
  auto* strip = scratch.take<Measured<Vec<T>>>(ceil_div(min(width, strip_width), kStep));
  for (Index left = 0; left < width; left += strip_width) {
    const Index count = min(strip_width, width - left);
    uint32_t negative_sizes = 0;
    for (Index i = 0; i < count; i += kStep) {
      strip[i / kStep] = measure<Kind>(load_boxes(columns + left + i, count - i));
      negative_sizes |= greater_bits<T>(Vec<T>{}, strip[i / kStep].size);
    }
    Index row = 0;
    if constexpr (Kind == IouKind::kIou || Kind == IouKind::kIos) {
      row = fill_sparse<Kind>(out + left, pitch, rows, row_count, columns + left, strip, count);
    }
    while (row < row_count) {
      // The union of a box that has an area with one that is not inverted is never zero.
      bool plain = kRows > 1 && !negative_sizes && row + kRows <= row_count;
      for (int i = 0; plain && i < kRows; ++i) plain = area(rows[row + i]) > 0;
      const auto fill_some =
          plain ? fill_rows<Kind, kRows, kRows == 1, T> : fill_rows<Kind, 1, true, T>;
      fill_some(out + row * pitch + left, pitch, rows + row, strip, count, eps);
      row += plain ? kRows : 1;
    }
  }
}

template <IouKind Kind, class T>
void fill(const IouProblem<T>& problem) {
  constexpr double kCycles = 5;
  const Index height = problem.boxes1.size[1], width = problem.boxes2.size[1];
  const Box<T>*first = as_boxes(problem.boxes1.data), *second = as_boxes(problem.boxes2.data);
  // A few long rows are shared out by columns, so that no thread prepares them all.
  if (problem.boxes1.size[0] == 1 && height < 16 * problem.threads && width > 64 * height) {
    const int threads = threads_worth(problem.threads, kCycles * height * width / kLanes<T>);
    return parallel_for(threads, width, [&](Index begin, Index end) {
      fill_matrix<Kind>(problem.result + begin, width, first, height, second + begin, end - begin,
                        problem.eps);
    });
  }
  for_each_row_range(problem, kCycles, [&](Index image, Index begin, Index end) {
    const Box<T>* rows = as_boxes(problem.boxes1.data + image * problem.boxes1.stride[0]) + begin;
    const Box<T>* columns = as_boxes(problem.boxes2.data + image * problem.boxes2.stride[0]);
    const Index row = image * height + begin;
    if (problem.aligned) {
      fill_pairs<Kind>(problem.result + row, rows, columns + begin, end - begin, problem.eps);
    } else {
      fill_matrix<Kind>(problem.result + row * width, width, rows, end - begin, columns, width,
                        problem.eps);
    }
  });
}

}  // namespace

template <class T>
void box_iou(const IouProblem<T>& problem) {
  if (problem.boxes2.size[1] == 0) return;
  with_kind(problem.kind, [&](auto kind) { fill<decltype(kind)::value>(problem); });
}

template <class T>
void match_boxes(const MatchProblem<T>& problem) {
  const Index count = problem.candidate_count, blocks = ceil_div(count, kLanes<T>);
  const int threads = threads_worth(problem.threads, 6.0 * blocks * (problem.truth_count + 4));
  parallel_for(threads, blocks, [&](Index begin, Index end) {
    for (Index first = begin * kLanes<T>; first < end * kLanes<T>; first += kLanes<T>) {
      BoxLanes<T> candidates = load_boxes(as_boxes(problem.candidates) + first, count - first);
      Vec<T> best{};
      IntVec<T> best_index{};
      for (SameSizeInt<T> i = 0; i < problem.truth_count; ++i) {
        const Vec<T> iou = overlap(candidates, splat_box(as_boxes(problem.truth)[i]));
        best_index = iou > best ? splat(i) : best_index;
        best = max(iou, best);
      }
      const int lanes = lanes_before<T>(count, first);
      store_first(problem.best_iou + first, best, lanes);
      for (int lane = 0; lane < lanes; ++lane) problem.best_index[first + lane] = best_index[lane];
    }
  });
}

template void box_iou(const IouProblem<float>&);
template void box_iou(const IouProblem<double>&);
template void match_boxes(const MatchProblem<float>&);
template void match_boxes(const MatchProblem<double>&);

}  // namespace facedet::FACEDET_ISA
