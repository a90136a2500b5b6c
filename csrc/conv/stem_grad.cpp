// The input gradient of a layer with few input channels, which would leave most lanes idle. Here a
// lane is an output column instead: each tap's weights times a row of the output's gradient are
// added to the input row that the tap read.
#include "conv/axis.h"
#include "conv/packing.h"
#include "conv/tiling.h"
#include "kernel_table.h"
#include "threads.h"

namespace facedet::FACEDET_ISA {
namespace {

// A band's sums stay in the L2 cache. Neighbouring bands both pack the rows that they share.
constexpr Index kBandSums = 32 << 10, kFewestBandRows = 8;

template <class T>
class StemGradient {
  using Sum = Wide<T>;

 public:
  explicit StemGradient(const ConvProblem<T>& problem)
      : problem_(problem),
        channels_(problem.weight.size[kIn]),
        filters_(problem.weight.size[kOut]),
        tap_rows_(problem.weight.size[kTapRow]),
        tap_columns_(problem.weight.size[kTapColumn]),
        phases_(problem.columns.stride),
        slots_(max(
            problem.output.size[kColumn] + (tap_columns_ - 1) * problem.columns.dilation / phases_,
            ceil_div(problem.input.size[kColumn] - problem.columns.origin, phases_))) {}

  // A vast stride or padding would make the rows of sums far wider than the input's.
  bool is_compact() const {
    const Index width = problem_.input.size[kColumn];
    return problem_.columns.origin <= 0 && slots_ <= 4 * (width + tap_columns_) / phases_;
  }

  void run() {
    const Index images = problem_.input.size[kBatch], height = problem_.input.size[kRow];
    const Index taps = channels_ * tap_rows_ * tap_columns_;
    Scratch scratch;
    const Index *size = problem_.weight.size, *stride = problem_.weight.stride;
    const Image<T> by_channel{problem_.weight.data,
                              {size[kIn], size[kOut], size[kTapRow], size[kTapColumn]},
                              {stride[kIn], stride[kOut], stride[kTapRow], stride[kTapColumn]}};
    weights_ = interleaved(scratch.take<Sum>(taps * filters_), channels_, filters_, tap_rows_,
                           tap_columns_, filters_);
    copy_image(weights_, by_channel);

    const double multiply_adds = double(pixel_count(problem_.output)) * taps * filters_;
    const int threads = threads_worth(problem_.threads, multiply_adds / kLanes<Sum>);
    const Index band_rows = max(kBandSums / row_sums(), kFewestBandRows);
    const Index sharers = ceil_div(threads, images);
    const Index bands = min(round_up(ceil_div(height, band_rows), sharers), height);
    parallel_tasks(threads, images * bands, [&](Index task) {
      compute(task / bands, part_of(height, bands, task % bands));
    });
  }

 private:
  // A row's sums are [channel][phase][slot], for padded column slot * stride + phase. So the
  // columns that one tap read are adjacent.
  Index row_sums() const { return channels_ * phases_ * slots_; }

  void compute(Index image, Range band) const {
    Scratch scratch;
    Sum* sums = scratch.take_zeroed<Sum>(band.count * row_sums());
    const Axis& rows = problem_.rows;
    const Index reach = (tap_rows_ - 1) * rows.dilation;
    const Index first = ceil_div(max<Index>(band.first - rows.origin - reach, 0), rows.stride);
    for (Index row = first; row < problem_.output.size[kRow]; ++row) {
      if (source_of(rows, row, 0) >= band.end()) break;
      add_output_row(image, row, band, sums);
    }
    Sum* in_order = scratch.take<Sum>(row_sums());
    for (Index y = 0; y < band.count; ++y) {
      write_row(image, band.first + y, sums + y * row_sums(), in_order);
    }
  }

  void add_output_row(Index image, Index row, Range band, Sum* sums) const {
    Scratch scratch;
    const Index taps = channels_ * tap_rows_ * tap_columns_;
    const Sum** weights = scratch.take<const Sum*>(taps + kSpareRows);
    Sum** targets = scratch.take<Sum*>(taps);
    Index count = 0;
    // Taps of one row add to overlapping vectors, so they are kept apart: a load would stall.
    for (Index tap_column = 0; tap_column < tap_columns_; ++tap_column) {
      const Index column = tap_column * problem_.columns.dilation;
      const Index slot = column % phases_ * slots_ + column / phases_;
      for (Index tap_row = 0; tap_row < tap_rows_; ++tap_row) {
        const Index y = source_of(problem_.rows, row, tap_row) - band.first;
        if (y < 0 || y >= band.count) continue;
        for (Index channel = 0; channel < channels_; ++channel, ++count) {
          weights[count] = weights_.data + channel * weights_.stride[kBatch] +
                           tap_row * weights_.stride[kRow] + tap_column * weights_.stride[kColumn];
          targets[count] = sums + y * row_sums() + channel * phases_ * slots_ + slot;
        }
      }
    }
    if (count == 0) return;
    for (int spare = 0; spare < kSpareRows; ++spare) weights[count + spare] = weights[0];

    // The row's pixels take the place of a convolution's filters.
    const Image<T>& output = problem_.output;
    const View<T, 5> pixels{output.data + image * output.stride[kBatch] + row * output.stride[kRow],
                            {1, output.size[kColumn], filters_, 1, 1},
                            {0, output.stride[kColumn], output.stride[kChannel], 0, 0}};
    const Panels<Sum> panels(pixels.size);
    Sum* packed = scratch.take<Sum>(panels.packed_size);
    GemmParams<Sum> params;
    params.rows = count;
    params.depth = filters_;
    params.a = weights;
    params.b = packed;
    params.c = targets;
    params.accumulate = true;
    for (Index nth = 0; nth < panels.count; ++nth) {
      const Panel panel = panels[nth];
      pack_panel(pixels, panel, {0, filters_}, packed);
      params.width = panel.outputs.count;
      params.c_offset = panel.outputs.first;
      gemm(params);
    }
  }

  FACEDET_INLINE void merge_phases(Sum* __restrict to, const Sum* from, Index phases) const {
    const Index slots = slots_;
    for (Index channel = 0; channel < channels_; ++channel) {
      for (Index slot = 0; slot < slots; ++slot) {
        for (Index phase = 0; phase < phases; ++phase) *to++ = from[phase * slots + slot];
      }
      from += phases * slots;
    }
  }

  void write_row(Index image, Index y, Sum* sums, Sum* in_order) const {
    // A constant count lets the compiler vectorise.
    if (phases_ == 1) {
      in_order = sums;
    } else if (phases_ == 2) {
      merge_phases(in_order, sums, 2);
    } else if (phases_ == 4) {
      merge_phases(in_order, sums, 4);
    } else {
      merge_phases(in_order, sums, phases_);
    }
    const auto [data, size, stride] = problem_.input;
    T* to = data + image * stride[kBatch] + y * stride[kRow];
    Sum* from = in_order - problem_.columns.origin;
    const Index pitch = phases_ * slots_;
    if (stride[kColumn] == 1) {  // with the two axes swapped, so that whole vectors are copied
      copy_run<T, Sum>({to, stride[kChannel], 1}, {from, pitch, 1}, channels_, size[kColumn]);
    } else {
      copy_run<T, Sum>({to, stride[kColumn], stride[kChannel]}, {from, 1, pitch}, size[kColumn],
                       channels_);
    }
  }

  const ConvProblem<T>& problem_;
  const Index channels_, filters_, tap_rows_, tap_columns_, phases_, slots_;
  Image<Sum> weights_;  // as [channel][tap row][tap column][filter]
};

}  // namespace

template <class T>
bool stem_input_grad(const ConvProblem<T>& problem) {
  StemGradient<T> gradient(problem);
  if (problem.weight.size[kGroup] > 1 || !gradient.is_compact()) return false;
  gradient.run();
  return true;
}

template bool stem_input_grad(const ConvProblem<float>&);
template bool stem_input_grad(const ConvProblem<double>&);

bool stem_input_grad_bfloat16(const ConvProblem<Bfloat16>& problem) {
  return stem_input_grad(problem);
}

}  // namespace facedet::FACEDET_ISA
