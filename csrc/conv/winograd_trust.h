// The weights' half of winograd_guard.h: how much of each input channel every filter is sure to
// see.
#pragma once

#include "conv/cells.h"

namespace facedet::FACEDET_ISA {

class ChannelTrust {
 public:
  // Kernels are measured in runs of this many input channels.
  static constexpr Index kRun = 16;

  // Over some kernels: the largest and the total of their sums of |taps|, and of their least
  // |taps|.
  struct Totals {
    cells::V largest, sum, least_taps;
  };

  // Measures one run of the kernels of a vector of filters.
  struct Meter {
    FACEDET_INLINE void add(const cells::V (&taps)[3][3]) {
      cells::V sums[3], leasts[3];
      FACEDET_UNROLL
      for (int y = 0; y < 3; ++y) {
        const auto a = opaque(magnitude<float>(taps[y][0]));
        const auto b = opaque(magnitude<float>(taps[y][1]));
        const auto c = opaque(magnitude<float>(taps[y][2]));
        sums[y] = a + b + c;
        leasts[y] = min(min(a, b), c);
      }
      const auto sum = sums[0] + sums[1] + sums[2],
                 least = min(min(leasts[0], leasts[1]), leasts[2]);
      totals.largest = max(totals.largest, sum);
      totals.sum += sum;
      totals.least_taps += least;
      const bool all_weak = greater_bits<float>(least, sum * (kWeakTapInVector / 9)) == 0;
      const auto unless_absent = least > sum * (kAbsentTap / 9) ? sum : cells::V{};
      *kernel_sums++ = all_weak ? cells::V{} : unless_absent;
    }

    FACEDET_INLINE void finish() const { *result = totals; }

    cells::V* kernel_sums;
    Totals* result;
    Totals totals;
  };

  ChannelTrust(Scratch& scratch, const View<float, 5>& weight);

  Meter meter(Index panel, int lane, Index first_input) const {
    const Index vector = (panel * panels_.max_pitch + lane) / cells::kStep;
    return {kernel_sums_ + vector * inputs_ + first_input,
            runs_ + vector * run_count_ + first_input / kRun, Totals{}};
  }

  // Once its kernels are measured.
  void weigh_panel(Index panel) const;
  // Once all panels are weighed. Returns [group][input], from 0 to 1, with each group in whole
  // vectors. Null if a group has no channel to trust.
  const float* weigh_layer() const;
  Index size() const { return groups_ * input_pitch_; }

 private:
  // The least tap over the mean tap. It averages 0.1 to 0.15 in trained and random kernels, and is
  // near 0 in masked and pruned ones. The limits are for one kernel, for the best of a vector of
  // kernels, and for a filter as a whole.
  static constexpr float kAbsentTap = 1e-5, kWeakTapInVector = 1.0f / 64;
  static constexpr float kWeakTapInFilter = 1.0f / 32;

  Panels<float> panels_;
  Index groups_, inputs_, input_pitch_, run_count_;
  // [vector of filters][input]: the sum of a kernel's |taps|, or 0 if one is as good as absent.
  cells::V* kernel_sums_;
  Totals* runs_;  // [vector of filters][run]
  float* trust_;  // [panel][input]
};

}  // namespace facedet::FACEDET_ISA
