// The explicit im2col matrix, and its adjoint.
#include "conv/axis.h"
#include "conv/copy.h"
#include "kernel_table.h"
#include "threads.h"

namespace facedet::FACEDET_ISA {
namespace {

template <class T>
Index patch_elements(const ColumnsProblem<T>& problem) {
  const Index* size = problem.patches.size;
  return size[2] * size[3] * size[4] * size[5];
}

// Calls visit(patches, plane) for each channel of each image.
template <class T, class Visit>
void for_each_plane(const ColumnsProblem<T>& problem, Index planes_per_task, Visit visit) {
  const Image<T>& image = problem.image;
  const Index channels = image.size[kChannel], planes = image.size[kBatch] * channels;
  const Index elements = patch_elements(problem);
  const int threads = threads_worth(problem.threads, planes * elements / 4.0);
  parallel_for(threads, planes / planes_per_task, [&](Index begin, Index end) {
    for (Index nth = begin * planes_per_task; nth < end * planes_per_task; ++nth) {
      visit(problem.patches.data + nth * elements, image.data +
                                                       nth / channels * image.stride[kBatch] +
                                                       nth % channels * image.stride[kChannel]);
    }
  });
}

// Calls visit(row, inside, pixel, step) for each row of a plane's patches, which starts at element
// `row`. Its elements `inside` correspond to the plane's pixel, pixel + step and so on.
template <class T, class Visit>
FACEDET_INLINE void for_each_row(const ColumnsProblem<T>& problem, Visit visit) {
  const Index* size = problem.patches.size;
  const Image<T>& image = problem.image;
  const Range all_rows{0, size[4]}, all_columns{0, size[5]};
  const Index step = problem.columns.stride * image.stride[kColumn];
  Index row = 0;
  for (Index tap_row = 0; tap_row < size[2]; ++tap_row) {
    const Range rows = unpadded(problem.rows, all_rows, tap_row, image.size[kRow]);
    for (Index tap_column = 0; tap_column < size[3]; ++tap_column) {
      const Range inside = unpadded(problem.columns, all_columns, tap_column, image.size[kColumn]);
      const Index left =
          source_of(problem.columns, inside.first, tap_column) * image.stride[kColumn];
      for (Index y = 0; y < all_rows.count; ++y, row += all_columns.count) {
        if (y < rows.first || y >= rows.end() || inside.count == 0) {
          visit(row, Range{0, 0}, 0, step);
        } else {
          visit(row, inside, source_of(problem.rows, y, tap_row) * image.stride[kRow] + left, step);
        }
      }
    }
  }
}

// Each element of a plane's patches that is no padding, with its pixel. Where rows are short,
// following this list is faster than finding and masking them again for every plane.
class Links {
 public:
  struct Link {
    Index element, pixel;
  };

  template <class T>
  static bool pay(const ColumnsProblem<T>& problem) {
    constexpr Index kWidestRow = 10, kMostElements = 4096;
    return problem.patches.size[5] <= kWidestRow && patch_elements(problem) <= kMostElements;
  }

  template <class T>
  Links(Scratch& scratch, const ColumnsProblem<T>& problem)
      : begin_(scratch.take<Link>(patch_elements(problem))), end_(begin_) {
    for_each_row(problem, [&](Index row, Range inside, Index pixel, Index step) {
      for (Index x = 0; x < inside.count; ++x) *end_++ = {row + inside.first + x, pixel + x * step};
    });
  }

  const Link* begin() const { return begin_; }
  const Link* end() const { return end_; }

 private:
  Link *begin_, *end_;
};

template <class T>
FACEDET_INLINE void fill_zeros(T* to, Index count) {
  for (Index i = 0; i < count; i += kLanes<Wide<T>>) {
    store_exact(to + i, Vec<Wide<T>>{}, lanes_before<Wide<T>>(count, i));
  }
}

struct EvenLanes {
  static constexpr int source(int lane, int) { return 2 * lane; }
};

// to[i] = from[i * step]
template <class T>
FACEDET_INLINE void copy_spaced(T* to, const T* from, Index step, Index count) {
  using Lane = Wide<T>;
  constexpr int kStep = kLanes<Lane>;
  if (step == 1) {
    Index i = 0;
    for (; i + kStep <= count; i += kStep) __builtin_memcpy(to + i, from + i, kStep * sizeof(T));
    if (i < count) store_exact(to + i, load_wide(from + i, count - i), count - i);
  } else if (step == 2) {
    const auto copy_vector = [&](Index i, int lanes, int span) __attribute__((always_inline)) {
      const Vec<Lane> low = load_wide(from + 2 * i, min(span, kStep));
      const Vec<Lane> high = load_wide(from + 2 * i + kStep, max(span - kStep, 0));
      store_exact(to + i, shuffle<Lane, EvenLanes>(low, high), lanes);
    };
    Index i = 0;
    for (; i + kStep < count; i += kStep) copy_vector(i, kStep, 2 * kStep);
    if (i < count) copy_vector(i, count - i, 2 * (count - i) - 1);  // not past the last element
  } else {
    for (Index i = 0; i < count; ++i) to[i] = from[i * step];
  }
}

template <int Step>
struct Spread {
  static constexpr int source(int lane, int lanes) { return lane % Step ? lanes : lane / Step; }
};

constexpr Index kBytesAhead = 2048;

// to[i * Step] += from[i]
template <int Step, class T>
FACEDET_INLINE void add_spread(T* to, const T* from, Index count) {
  const auto add_first = [&](Index i, int taken, int lanes) __attribute__((always_inline)) {
    const Vec<T> spread = shuffle<T, Spread<Step>>(load_first(from + i, taken), Vec<T>{});
    store_first(to + i * Step, load_first(to + i * Step, lanes) + spread, lanes);
  };
  // A constant count of lanes spares AVX2 its slow masked accesses.
  constexpr int kTaken = kLanes<T> / Step;
  Index i = 0;
  for (; i + kTaken < count; i += kTaken) {
    __builtin_prefetch(from + i + kBytesAhead / sizeof(T));
    add_first(i, kTaken, kLanes<T>);
  }
  if (i < count) add_first(i, count - i, (count - i - 1) * Step + 1);
}

template <class T>
void clear_plane(const Image<T>& image, T* plane) {
  for (Index y = 0; y < image.size[kRow]; ++y, plane += image.stride[kRow]) {
    if (image.stride[kColumn] == 1) {
      __builtin_memset(plane, 0, image.size[kColumn] * sizeof(T));
      continue;
    }
    for (Index x = 0; x < image.size[kColumn]; ++x) plane[x * image.stride[kColumn]] = 0;
  }
}

}  // namespace

template <class T>
void im2col(const ColumnsProblem<T>& problem) {
  if (Links::pay(problem)) {
    Scratch scratch;
    const Links links(scratch, problem);
    return for_each_plane(problem, 1, [&](T* patches, const T* plane) {
      __builtin_memset(patches, 0, patch_elements(problem) * sizeof(T));
      for (const auto& [element, pixel] : links) patches[element] = plane[pixel];
    });
  }
  const Index width = problem.patches.size[5];
  for_each_plane(problem, 1, [&](T* patches, const T* plane) {
    for_each_row(problem, [=](Index row, Range inside, Index pixel, Index step) {
      fill_zeros(patches + row, inside.first);
      copy_spaced(patches + row + inside.first, plane + pixel, step, inside.count);
      fill_zeros(patches + row + inside.end(), width - inside.end());
    });
  });
}

template <class T>
void col2im(const ColumnsProblem<T>& problem) {
  const Image<T>& image = problem.image;
  // Threads that wrote interleaved planes would fight over every cache line.
  const Index planes_per_task = has_adjacent_channels(image) ? image.size[kChannel] : 1;
  if (Links::pay(problem)) {
    Scratch scratch;
    const Links links(scratch, problem);
    return for_each_plane(problem, planes_per_task, [&](const T* patches, T* plane) {
      clear_plane(image, plane);
      for (const auto& [element, pixel] : links) plane[pixel] += patches[element];
    });
  }
  for_each_plane(problem, planes_per_task, [&](const T* patches, T* plane) {
    clear_plane(image, plane);
    for_each_row(problem, [=](Index row, Range inside, Index pixel, Index step) {
      const T* from = patches + row + inside.first;
      if (step == 1) {
        add_spread<1>(plane + pixel, from, inside.count);
      } else if (step == 2) {
        add_spread<2>(plane + pixel, from, inside.count);
      } else {
        for (Index x = 0; x < inside.count; ++x) plane[pixel + x * step] += from[x];
      }
    });
  });
}

template void im2col(const ColumnsProblem<float>&);
template void im2col(const ColumnsProblem<double>&);
template void col2im(const ColumnsProblem<float>&);
template void col2im(const ColumnsProblem<double>&);

// No bit changes on the way, so float16 can pass for bfloat16.
void im2col_half(const ColumnsProblem<int16_t>& problem) {
  const auto as_bfloat16 = [](const auto& view) {
    return with_data(view, reinterpret_cast<Bfloat16*>(view.data));
  };
  im2col(ColumnsProblem<Bfloat16>{as_bfloat16(problem.patches), as_bfloat16(problem.image),
                                  problem.rows, problem.columns, problem.threads});
}

}  // namespace facedet::FACEDET_ISA
