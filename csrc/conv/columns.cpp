// The explicit im2col matrix, and its adjoint.
#include "conv/axis.h"
#include "kernel_table.h"
#include "threads.h"

namespace facedet::FACEDET_ISA {
namespace {

// For each plane, calls start(plane), then for each row of its patches visit(row, inside, pixels,
// step): elements `inside` of the row correspond to pixels[0], pixels[step] and so on.
template <class T, class Start, class Visit>
void for_each_row(const ColumnsProblem<T>& problem, Index planes_per_task, Start start,
                  Visit visit) {
  const Index* size = problem.patches.size;
  const Image<T>& image = problem.image;
  const Index planes = size[0] * size[1], plane_size = size[2] * size[3] * size[4] * size[5];
  const int threads = threads_worth(problem.threads, planes * plane_size / 4.0);
  parallel_for(threads, planes / planes_per_task, [&](Index begin, Index end) {
    const Range all_rows{0, size[4]}, all_columns{0, size[5]};
    const Index step = problem.columns.stride * image.stride[kColumn];
    for (Index nth = begin * planes_per_task; nth < end * planes_per_task; ++nth) {
      T* plane = image.data + nth / size[1] * image.stride[kBatch] +
                 nth % size[1] * image.stride[kChannel];
      start(plane);
      T* row = problem.patches.data + nth * plane_size;
      for (Index tap_row = 0; tap_row < size[2]; ++tap_row) {
        const Range rows = unpadded(problem.rows, all_rows, tap_row, image.size[kRow]);
        for (Index tap_column = 0; tap_column < size[3]; ++tap_column) {
          const Range inside =
              unpadded(problem.columns, all_columns, tap_column, image.size[kColumn]);
          const Index left =
              source_of(problem.columns, inside.first, tap_column) * image.stride[kColumn];
          for (Index y = 0; y < all_rows.count; ++y, row += all_columns.count) {
            if (y < rows.first || y >= rows.first + rows.count || inside.count == 0) {
              visit(row, Range{0, 0}, plane, step);
            } else {
              visit(row, inside,
                    plane + source_of(problem.rows, y, tap_row) * image.stride[kRow] + left, step);
            }
          }
        }
      }
    }
  });
}

template <class T>
FACEDET_INLINE void fill_zeros(T* to, Index count) {
  for (Index i = 0; i < count; i += kLanes<T>)
    store_first(to + i, Vec<T>{}, lanes_before<T>(count, i));
}

template <int Step>
struct Spread {
  static constexpr int source(int lane, int lanes) { return lane % Step ? lanes : lane / Step; }
};

// to[i * Step] += from[i]
template <int Step, class T>
FACEDET_INLINE void add_spread(T* to, const T* from, Index count) {
  for (Index i = 0; i < count; i += kLanes<T> / Step) {
    const int taken = min<Index>(count - i, kLanes<T> / Step), lanes = (taken - 1) * Step + 1;
    const Vec<T> spread = shuffle<T, Spread<Step>>(load_first(from + i, taken), Vec<T>{});
    store_first(to + i * Step, load_first(to + i * Step, lanes) + spread, lanes);
  }
}

}  // namespace

template <class T>
void im2col(const ColumnsProblem<T>& problem) {
  const Index width = problem.patches.size[5];
  for_each_row(
      problem, 1, [](T*) {},
      [=](T* row, Range inside, const T* pixels, Index step) {
        fill_zeros(row, inside.first);
        row += inside.first;
        if (step == 1) {
          for (Index x = 0; x < inside.count; x += kLanes<T>) {
            const int lanes = lanes_before<T>(inside.count, x);
            store_first(row + x, load_first(pixels + x, lanes), lanes);
          }
        } else if (step == 2) {  // a constant step lets the compiler vectorise
          for (Index x = 0; x < inside.count; ++x) row[x] = pixels[2 * x];
        } else {
          for (Index x = 0; x < inside.count; ++x) row[x] = pixels[x * step];
        }
        fill_zeros(row + inside.count, width - inside.first - inside.count);
      });
}

template <class T>
void col2im(const ColumnsProblem<T>& problem) {
  const Image<T>& image = problem.image;
  const auto clear = [&](T* plane) {
    for (Index y = 0; y < image.size[kRow]; ++y, plane += image.stride[kRow]) {
      for (Index x = 0; x < image.size[kColumn]; ++x) plane[x * image.stride[kColumn]] = 0;
    }
  };
  // Threads that wrote interleaved planes would fight over every cache line.
  for_each_row(problem, has_adjacent_channels(image) ? image.size[kChannel] : 1, clear,
               [](const T* row, Range inside, T* pixels, Index step) {
                 row += inside.first;
                 if (step == 1) {
                   add_spread<1>(pixels, row, inside.count);
                 } else if (step == 2) {
                   add_spread<2>(pixels, row, inside.count);
                 } else {
                   for (Index x = 0; x < inside.count; ++x) pixels[x * step] += row[x];
                 }
               });
}

template void im2col(const ColumnsProblem<float>&);
template void im2col(const ColumnsProblem<double>&);
template void col2im(const ColumnsProblem<float>&);
template void col2im(const ColumnsProblem<double>&);

}  // namespace facedet::FACEDET_ISA
