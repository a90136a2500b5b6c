// Max and sum pooling over taps that tables give.
#include "kernel_table.h"
#include "scratch.h"
#include "simd.h"
#include "threads.h"

namespace facedet::FACEDET_ISA {
namespace {

template <class T, class Combine>
void pool(const PoolProblem<T>& problem, T identity, Combine combine) {
  const Image<T>&output = problem.output, &input = problem.input;
  const Index height = output.size[kRow], width = output.size[kColumn];
  const Index channels = output.size[kChannel], bands = output.size[kBatch] * height;
  const Index tap_rows = problem.row_table.size[0], tap_columns = problem.column_table.size[0];
  const double loads =
      double(bands) * width * (tap_rows * tap_columns + 2) * ceil_div(channels, kLanes<T>);
  parallel_for(threads_worth(problem.threads, 2 * loads), bands, [&](Index begin, Index end) {
    Scratch scratch;
    const T** rows = scratch.take<const T*>(tap_rows);
    const T** taps = scratch.take<const T*>(tap_rows * tap_columns);
    for (Index band = begin; band < end; ++band) {
      const Index image = band / height, y = band % height;
      Index row_count = 0;
      for (Index tap = 0; tap < tap_rows; ++tap) {
        const Index source = problem.row_table.data[tap * height + y];
        if (source < 0 || source >= input.size[kRow]) continue;
        rows[row_count++] = input.data + image * input.stride[kBatch] + source * input.stride[kRow];
      }
      T* to = output.data + image * output.stride[kBatch] + y * output.stride[kRow];
      for (Index x = 0; x < width; ++x, to += output.stride[kColumn]) {
        Index count = 0;
        for (Index tap = 0; tap < tap_columns; ++tap) {
          const Index source = problem.column_table.data[tap * width + x];
          if (source < 0 || source >= input.size[kColumn]) continue;
          for (Index i = 0; i < row_count; ++i)
            taps[count++] = rows[i] + source * input.stride[kColumn];
        }
        for (Index c = 0; c < channels; c += kLanes<T>) {
          const int lanes = lanes_before<T>(channels, c);
          Vec<T> result = splat(identity);
          for (Index i = 0; i < count; ++i)
            result = combine(result, load_first(taps[i] + c, lanes));
          store_first(to + c, result, lanes);
        }
      }
    }
  });
}

}  // namespace

template <class T>
void pool2d(const PoolProblem<T>& problem) {
  using V = Vec<T>;
  if (problem.take_max) {
    pool(problem, -kInfinity<T>,
         [](V most, V next) { return next == next ? max(next, most) : next; });
  } else {
    pool(problem, T{0}, [](V sum, V next) { return sum + next; });
  }
}

template void pool2d(const PoolProblem<float>&);
template void pool2d(const PoolProblem<double>&);

}  // namespace facedet::FACEDET_ISA
