#include "conv/winograd_trust.h"

namespace facedet::FACEDET_ISA {
namespace {

using namespace cells;

// A channel counts in full if each filter's kernel for it has this share of the filter's largest.
constexpr float kStrongKernelShare = 1.0f / 32;
// Direct sums are exact for whole inputs, and weights that are whole or that are halves, quarters
// and so on down to this.
constexpr float kExactWeightStep = 1.0f / 256;

// For values that are not negative.
FACEDET_INLINE auto is_between_steps(V values) {
  constexpr float kRounder = 1 << 23;  // from here, every float is whole
  const V steps = values * (1 / kExactWeightStep);
  return (steps < kRounder) & (opaque(steps + kRounder) - kRounder != steps);
}

}  // namespace

ChannelTrust::ChannelTrust(Scratch& scratch, const View<float, 5>& weight)
    : panels_(weight.size),
      groups_(weight.size[kGroup]),
      inputs_(weight.size[kIn]),
      input_pitch_(round_up(inputs_, kStep)),
      run_count_(ceil_div(inputs_, kRun)),
      kernel_sums_(scratch.take<V>(panels_.count * panels_.max_pitch / kStep * inputs_)),
      runs_(scratch.take<Totals>(panels_.count * panels_.max_pitch / kStep * run_count_)),
      trust_(scratch.take<float>(panels_.count * input_pitch_)) {}

void ChannelTrust::weigh_panel(Index panel) const {
  const Index first_vector = panel * panels_.max_pitch / kStep;
  const int vectors = panels_[panel].pitch / kStep;
  // A kernel's trust is its sum * scale + floor. A filter of zeros is exact anywhere.
  V scale[kMaxPanelVectors], floor[kMaxPanelVectors];
  for (int v = 0; v < vectors; ++v) {
    V largest{}, sum{}, least_taps{};
    IntVec<float> inexact{};
    for (Index nth = 0; nth < run_count_; ++nth) {
      const Totals& run = runs_[(first_vector + v) * run_count_ + nth];
      largest = max(largest, run.largest);
      sum += run.sum;
      least_taps += run.least_taps;
      inexact |= is_between_steps(run.largest) | is_between_steps(run.least_taps);
    }
    const auto suits = inexact & (least_taps > sum * (kWeakTapInFilter / 9));
    scale[v] = suits ? (1 / kStrongKernelShare) / max(largest, splat(1e-36f)) : V{};
    floor[v] = sum == 0 ? splat(1.0f) : V{};
  }
  for (Index first = 0; first < inputs_; first += kStep) {
    const int count = lanes_before<float>(inputs_, first);
    V trust[kStep];
    FACEDET_UNROLL
    for (int i = 0; i < kStep; ++i) trust[i] = splat<float>(i < count);
    for (int v = 0; v < vectors; ++v) {
      const V* sums = kernel_sums_ + (first_vector + v) * inputs_ + first;
      FACEDET_UNROLL
      for (int i = 0; i < kStep; ++i) {
        if (i < count) trust[i] = min(trust[i], sums[i] * scale[v] + floor[v]);
      }
    }
    store(trust_ + panel * input_pitch_ + first,
          reduce_rows<float>(trust, [](V a, V b) { return min(a, b); }));
  }
}

const float* ChannelTrust::weigh_layer() const {
  const Index per_group = panels_.count / groups_;
  for (Index group = 0; group < groups_; ++group) {
    V most{};
    for (Index c = 0; c < inputs_; c += kStep) {
      const float* by_panel = trust_ + group * per_group * input_pitch_ + c;
      V least = load(by_panel);
      for (Index i = 1; i < per_group; ++i) least = min(least, load(by_panel + i * input_pitch_));
      store(trust_ + group * input_pitch_ + c, least);
      most = max(most, least);
    }
    if (greater_bits<float>(most, V{}) == 0) return nullptr;
  }
  return trust_;
}

}  // namespace facedet::FACEDET_ISA
