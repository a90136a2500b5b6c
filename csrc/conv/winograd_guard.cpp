#include "conv/winograd_guard.h"

namespace facedet::FACEDET_ISA {
namespace {

using namespace cells;

constexpr int kTaps = 9;

// These limits pass every cell of trained ResNets' activations, where the error is under 2e-6.

// A channel counts in full if each filter's kernel for it has this share of the filter's largest.
constexpr float kStrongKernelShare = 1.0f / 32;
// The least tap over the mean tap. It averages 0.1 to 0.15 in trained and random kernels, and is
// near 0 in masked and pruned ones. The limits are for one kernel, for the best of a vector of
// kernels, and for a filter as a whole.
constexpr float kAbsentTap = 1e-5, kWeakTapInVector = 1.0f / 64, kWeakTapInFilter = 1.0f / 32;
// A direct sum is exact for whole inputs and weights that are multiples of this.
constexpr float kExactWeightStep = 1.0f / 256;
// A window's sum must be this many times the patch's peak. It then rests on too many weights for
// all of them to be small by chance.
constexpr float kPeaksInWindow = 5;
// Below this, squares underflow.
constexpr float kSmallestPeak = 1e-18;

constexpr auto kSum = [](V a, V b) { return a + b; };
constexpr auto kLeast = [](V a, V b) { return min(a, b); };
constexpr auto kGreatest = [](V a, V b) { return max(a, b); };

// For values that are not negative. From 2^23, every float is whole.
FACEDET_INLINE V distance_from_whole(V values) {
  constexpr float kRounder = 1 << 23;
  return values < kRounder ? magnitude<float>(opaque(values + kRounder) - kRounder - values) : V{};
}

// What a patch holds in one group's channels. Each lane has its own share of every figure.
struct PatchSums {
  V trusted[kSpan][kSpan];  // trust * |input| at each pixel
  V peak{}, energy{};

  template <bool First>
  FACEDET_INLINE void add(const float* const* pixels, Index channel, int lanes, V trust) {
    FACEDET_UNROLL
    for (int y = 0; y < kSpan; ++y) {
      V row_peak, row_energy;
      FACEDET_UNROLL
      for (int x = 0; x < kSpan; ++x) {
        const V value = magnitude<float>(load_first(pixels[kSpan * y + x] + channel, lanes));
        trusted[y][x] = First ? trust * value : trusted[y][x] + trust * value;
        row_peak = x == 0 ? value : max(row_peak, value);
        row_energy = x == 0 ? value * value : row_energy + value * value;
      }
      peak = max(peak, row_peak);
      energy += row_energy;
    }
  }
};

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
bool is_safe(const float* const* pixels, Range channels, const float* trust, int rows,
             int columns) {
  PatchSums sums;
  sums.add<true>(pixels, channels.first, lanes_before<float>(channels.count, 0), load(trust));
  for (Index c = kStep; c < channels.count; c += kStep) {
    sums.add<false>(pixels, channels.first + c, lanes_before<float>(channels.count, c),
                    load(trust + c));
  }
  const float peak = reduce_lanes<float>(sums.peak, kGreatest);
  if (peak < kSmallestPeak) return peak == 0;
  const float norm = __builtin_sqrtf(reduce_lanes<float>(sums.energy, kSum));
  const V needed = splat(max(kPeaksInWindow * peak, norm));

  V windows[kCell * kCell];
  transform<WindowSums>([&](int y, int x) { return sums.trusted[y][x]; },
                        [&](int y, int x, V value) { windows[kCell * y + x] = value; });
  uint32_t passed = 0;  // a bit for each window
  FACEDET_UNROLL
  for (int first = 0; first < kCell * kCell; first += kStep) {
    passed |= greater_bits<float>(reduce_rows<float>(windows + first, kSum), needed) << first;
  }
  uint32_t inside = 0;
  for (int y = 0; y < rows; ++y) inside |= ((1u << columns) - 1) << kCell * y;
  return (passed & inside) == inside;
}

}  // namespace

WinogradGuard::WinogradGuard(Scratch& scratch, const ConvProblem<float>& problem,
                             const Panels<float>& panels)
    : problem_(problem),
      panels_(panels),
      inputs_(problem.weight.size[kIn]),
      input_pitch_(round_up(inputs_, kStep)),
      runs_(ceil_div(inputs_, kInputRun)),
      cell_rows_(ceil_div(problem.output.size[kRow], kCell)),
      cell_columns_(ceil_div(problem.output.size[kColumn], kCell)),
      kernel_sums_(scratch.take<float>(panels.count * inputs_ * panels.max_pitch)),
      weakest_taps_(scratch.take<float>(panels.count * runs_ * panels.max_pitch)),
      trust_(scratch.take_zeroed<float>(panels.count * input_pitch_)),
      unsafe_(scratch.take_zeroed<bool>(cell_count(problem.output))) {}

void WinogradGuard::measure_kernels(Index panel, int lane, Range inputs,
                                    const float* packed) const {
  const Index pitch = panels_.max_pitch;
  float* sums = kernel_sums_ + (panel * inputs_ + inputs.first) * pitch + lane;
  V weakest_taps{};
  for (Index i = 0; i < inputs.count; ++i, sums += pitch) {
    V sum = magnitude<float>(load(packed + i * kStep)), least = sum;
    FACEDET_UNROLL
    for (int tap = 1; tap < kTaps; ++tap) {
      const V weight = magnitude<float>(load(packed + (tap * inputs.count + i) * kStep));
      sum += weight;
      least = min(least, weight);
    }
    weakest_taps += least;
    const bool all_weak = greater_bits<float>(least, sum * (kWeakTapInVector / kTaps)) == 0;
    store(sums, all_weak ? -sum : least > sum * (kAbsentTap / kTaps) ? sum : -sum);
  }
  store(weakest_taps_ + (panel * runs_ + inputs.first / kInputRun) * pitch + lane, weakest_taps);
}

void WinogradGuard::weigh_panel(Index panel) const {
  const Index pitch = panels_.max_pitch;
  const float* sums = kernel_sums_ + panel * inputs_ * pitch;
  const int vectors = panels_[panel].pitch / kStep;
  // A kernel's trust is its sum * scale + floor. A filter of zeros is exact anywhere.
  V scale[kMaxPanelVectors], floor[kMaxPanelVectors];
  for (int v = 0; v < vectors; ++v) {
    V largest{}, total{}, inexact{}, weakest_taps{};
    for (Index input = 0; input < inputs_; ++input) {
      const V sum = magnitude<float>(load(sums + input * pitch + v * kStep));
      largest = max(largest, sum);
      total += sum;
      inexact = max(inexact, distance_from_whole(sum * (1 / kExactWeightStep)));
    }
    for (Index run = 0; run < runs_; ++run) {
      weakest_taps += load(weakest_taps_ + (panel * runs_ + run) * pitch + v * kStep);
    }
    const auto suits = (inexact > 0) & (weakest_taps > total * (kWeakTapInFilter / kTaps));
    scale[v] = suits ? (1 / kStrongKernelShare) / max(largest, splat(1e-36f)) : V{};
    floor[v] = total == 0 ? splat(1.0f) : V{};
  }
  for (Index first = 0; first < inputs_; first += kStep) {
    V trust[kStep] = {};
    for (int i = 0; i < lanes_before<float>(inputs_, first); ++i) {
      trust[i] = splat(1.0f);
      for (int v = 0; v < vectors; ++v) {
        trust[i] =
            min(trust[i], load(sums + (first + i) * pitch + v * kStep) * scale[v] + floor[v]);
      }
    }
    store(trust_ + panel * input_pitch_ + first, max(reduce_rows<float>(trust, kLeast), V{}));
  }
}

bool WinogradGuard::weigh_layer() const {
  const Index per_group = panels_.count / problem_.weight.size[kGroup];
  for (Index first = 0; first < panels_.count; first += per_group) {
    V most{};
    for (Index c = 0; c < inputs_; c += kStep) {
      float* trust = trust_ + first * input_pitch_ + c;
      V least = load(trust);
      for (Index i = 1; i < per_group; ++i) least = min(least, load(trust + i * input_pitch_));
      store(trust, least);
      most = max(most, least);
    }
    if (greater_bits<float>(most, V{}) == 0) return false;
  }
  return true;
}

Index WinogradGuard::check_cells(const Patch<float>& patch, const Tile& tile,
                                 Range channels) const {
  const Index per_group = panels_.count / problem_.weight.size[kGroup];
  const Index* size = problem_.output.size;
  Index cell = 0, unsafe = 0;
  for_each_position(tile, [&](Index image, Index row, Index column) {
    const float* pixels[kPoints];
    for (int i = 0; i < kPoints; ++i) pixels[i] = patch.indirection[i * patch.pitch + cell];
    ++cell;
    const int rows = min<Index>(size[kRow] - row * kCell, kCell);
    const int columns = min<Index>(size[kColumn] - column * kCell, kCell);
    const float* trust = trust_ + channels.first / inputs_ * per_group * input_pitch_;
    for (Index first = 0; first < channels.count; first += inputs_) {
      if (!is_safe(pixels, {first, inputs_}, trust, rows, columns)) {
        ++unsafe;
        return mark_unsafe(image, row, column);
      }
      trust += per_group * input_pitch_;
    }
  });
  return unsafe;
}

void WinogradGuard::mark_unsafe(const Tile& tile) const {
  for_each_position(tile,
                    [&](Index image, Index row, Index column) { mark_unsafe(image, row, column); });
}

// Tasks for different panels may share a cell.
void WinogradGuard::mark_unsafe(Index image, Index row, Index column) const {
  __atomic_store_n(unsafe_ + (image * cell_rows_ + row) * cell_columns_ + column, true,
                   __ATOMIC_RELAXED);
}

}  // namespace facedet::FACEDET_ISA
