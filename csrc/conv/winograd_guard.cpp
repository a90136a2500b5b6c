#include "conv/winograd_guard.h"

namespace facedet::FACEDET_ISA {
namespace {

using namespace cells;

// A window's sum must be this many times the patch's peak. It then rests on too many weights for
// all of them to be small by chance. Every cell of trained ResNets' activations passes.
constexpr float kPeaksInWindow = 5;
// Below this, squares underflow.
constexpr float kSmallestPeak = 1e-18;

constexpr auto kSum = [](V a, V b) { return a + b; };
constexpr auto kGreatest = [](V a, V b) { return max(a, b); };

// The sum of trust * |input| at one pixel, still spread over the lanes.
FACEDET_INLINE V trusted_sum(const float* pixel, Range channels, const float* trust) {
  V sum{};
  for (Index c = 0; c < channels.count; c += kStep) {
    const V value = load_first(pixel + channels.first + c, lanes_before<float>(channels.count, c));
    sum += magnitude<float>(value) * load(trust + c);
  }
  return sum;
}

// Adds each three neighbours, in the form that `transform` takes.
struct WindowSums {
  static constexpr int kIn = kSpan, kOut = kCell;
  static FACEDET_INLINE void apply(const V (&d)[kIn], V (&to)[kOut]) {
    const V second_pair = d[1] + d[2], fourth_pair = d[3] + d[4];
    to[0] = d[0] + second_pair;
    to[1] = second_pair + d[3];
    to[2] = d[2] + fourth_pair;
    to[3] = fourth_pair + d[5];
  }
};

// The cell's first `rows` by `columns` outputs lie inside the image.
bool every_window_exceeds(float needed, const float* const* pixels, Range channels,
                          const float* trust, int rows, int columns) {
  V sums[kPoints], windows[kCell * kCell];
  for (int i = 0; i < kPoints; ++i) sums[i] = trusted_sum(pixels[i], channels, trust);
  transform<WindowSums>([&](int y, int x) { return sums[kSpan * y + x]; },
                        [&](int y, int x, V value) { windows[kCell * y + x] = value; });
  uint32_t passed = 0, inside = 0;  // a bit for each window
  FACEDET_UNROLL
  for (int first = 0; first < kCell * kCell; first += kStep) {
    passed |= greater_bits<float>(reduce_rows<float>(windows + first, kSum), splat(needed))
              << first;
  }
  for (int y = 0; y < rows; ++y) inside |= ((1u << columns) - 1) << kCell * y;
  return (passed & inside) == inside;
}

// Every window holds one of the 2x2 quarters of the patch's middle. Those settle most cells.
bool is_safe(const float* const* pixels, Range channels, const float* trust, int rows,
             int columns) {
  V peaks[2] = {}, energies[kSpan] = {}, quarters[2][2] = {};
  // A row at a time: the same channels of all 36 pixels may compete for a few sets of the cache.
  FACEDET_UNROLL
  for (int y = 0; y < kSpan; ++y) {
    for (Index c = 0; c < channels.count; c += kStep) {
      const int lanes = lanes_before<float>(channels.count, c);
      V row[kSpan];
      FACEDET_UNROLL
      for (int x = 0; x < kSpan; ++x) {
        row[x] =
            opaque(magnitude<float>(load_first(pixels[kSpan * y + x] + channels.first + c, lanes)));
        energies[x] += row[x] * row[x];
      }
      const V row_peak = max(max(max(row[0], row[1]), max(row[2], row[3])), max(row[4], row[5]));
      peaks[y % 2] = max(peaks[y % 2], row_peak);
      if (y == 0 || y == kSpan - 1) continue;
      quarters[(y - 1) / 2][0] += (row[1] + row[2]) * load(trust + c);
      quarters[(y - 1) / 2][1] += (row[3] + row[4]) * load(trust + c);
    }
  }
  const float peak = reduce_lanes<float>(max(peaks[0], peaks[1]), kGreatest);
  if (peak < kSmallestPeak) return peak == 0;
  const V energy =
      (energies[0] + energies[1]) + (energies[2] + energies[3]) + (energies[4] + energies[5]);
  const float needed =
      max(kPeaksInWindow * peak, __builtin_sqrtf(reduce_lanes<float>(energy, kSum)));
  bool quarters_suffice = true;
  FACEDET_UNROLL
  for (int i = 0; i < 4; ++i) {
    quarters_suffice &= reduce_lanes<float>(quarters[i / 2][i % 2], kSum) > needed;
  }
  return quarters_suffice || every_window_exceeds(needed, pixels, channels, trust, rows, columns);
}

}  // namespace

WinogradGuard::WinogradGuard(Scratch& scratch, const ConvProblem<float>& problem,
                             const float* trust)
    : trust_(trust),
      group_inputs_(problem.weight.size[kIn]),
      rows_(problem.output.size[kRow]),
      columns_(problem.output.size[kColumn]),
      cell_rows_(ceil_div(rows_, kCell)),
      cell_columns_(ceil_div(columns_, kCell)),
      unsafe_(scratch.take_zeroed<bool>(cell_count(problem.output))) {}

bool WinogradGuard::check(Position cell, const float* const* pixels, Range channels) const {
  const int rows = min<Index>(rows_ - cell.row * kCell, kCell);
  const int columns = min<Index>(columns_ - cell.column * kCell, kCell);
  const Index trust_pitch = round_up(group_inputs_, kStep);
  const float* trust = trust_ + channels.first / group_inputs_ * trust_pitch;
  for (Index first = 0; first < channels.count; first += group_inputs_, trust += trust_pitch) {
    if (!is_safe(pixels, {first, group_inputs_}, trust, rows, columns)) {
      mark_unsafe(cell);
      return false;
    }
  }
  return true;
}

// Tasks for different panels may share a cell.
void WinogradGuard::mark_unsafe(Position cell) const {
  __atomic_store_n(flag_of(cell), true, __ATOMIC_RELAXED);
}

}  // namespace facedet::FACEDET_ISA
