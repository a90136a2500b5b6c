#include "conv/depthwise.h"

#include "conv/axis.h"
#include "conv/dense_image.h"
#include "conv/depthwise_rows.h"
#include "conv/partials.h"
#include "kernel_table.h"

namespace facedet::FACEDET_ISA {
namespace {

using namespace depthwise;

// A band of both images stays in the L2 cache. Planar ones of few pixels are staged for several
// vectors of channels at a time, while that fits the L1 cache.
constexpr Index kBandBytes = 192 << 10, kSmallBandBytes = 24 << 10, kFewestBandRows = 8;

// Images larger than this together are taken to come from memory, not from a cache.
constexpr Index kCachedBytes = 16 << 20;

enum class Pass { kForward, kInputGrad, kWeightGrad };

template <class T>
using RowKernel = void (*)(const RowParams<T>&);

template <class T, int Taps, int Stride>
RowKernel<T> row_kernel(Pass pass) {
  if (pass == Pass::kWeightGrad) return add_row_to_filters<Taps, Stride, T>;
  if (pass == Pass::kForward) return convolve_row<Forward<Taps, Stride>, T>;
  return convolve_row<Transposed<Taps, Stride>, T>;
}

// Null if there is none for this layer.
template <class T>
RowKernel<T> choose_row_kernel(const ConvProblem<T>& problem, Pass pass) {
  const Index* size = problem.weight.size;
  const Axis &rows = problem.rows, &columns = problem.columns;
  const bool is_depthwise = size[kIn] == 1 && size[kOut] == 1 && size[kGroup] >= kStep;
  const bool is_plain = !rows.table && rows.dilation == 1 && columns.dilation == 1;
  const bool pads_within_window = columns.origin <= 0 && -columns.origin < size[kTapColumn];
  if (!is_depthwise || !is_plain || !pads_within_window || columns.stride > 2) return nullptr;
  const bool strided = columns.stride == 2;
  switch (size[kTapColumn]) {
    case 3:
      return strided ? row_kernel<T, 3, 2>(pass) : row_kernel<T, 3, 1>(pass);
    case 5:
      return strided ? row_kernel<T, 5, 2>(pass) : row_kernel<T, 5, 1>(pass);
    case 7:
      return strided ? row_kernel<T, 7, 2>(pass) : row_kernel<T, 7, 1>(pass);
    default:
      return nullptr;
  }
}

template <class T>
bool fits_cache(const ConvProblem<T>& problem) {
  return (element_count(problem.input) + element_count(problem.output)) * Index{sizeof(T)} <=
         kCachedBytes;
}

// The band itself if its channels are adjacent, or else room for a copy in which they are.
template <class T>
Image<T> with_adjacent_channels(Scratch& scratch, const Image<T>& band) {
  if (has_adjacent_channels(band)) return band;
  const Index pitch = round_up(band.size[kChannel], kStep);
  return interleaved(scratch.take<T>(pixel_count(band) * pitch), 1, band.size[kChannel],
                     band.size[kRow], band.size[kColumn], pitch);
}

// The weights as the micro-kernels hold them: see RowParams.
template <class T>
class Filters {
 public:
  explicit Filters(const View<T, 5>& weight)
      : taps(weight.size[kTapRow] * weight.size[kTapColumn]),
        count(ceil_div(weight.size[kGroup], kStep)),
        size((taps + 1) * kStep),
        weight_(weight) {}

  // `memory` is a Scratch or a Storage.
  template <class Memory>
  float* pack(Memory& memory, const T* bias) const {
    float* packed = memory.template take<float>(count * size);
    for (Index nth = 0; nth < count; ++nth) {
      float* filter = packed + nth * size;
      copy_image(as_image(filter), weights_of(nth));
      store(filter + taps * kStep, bias ? load_wide(bias + first_channel(nth)) : Vec<float>{});
    }
    return packed;
  }

  void unpack(float* packed) const {
    for (Index nth = 0; nth < count; ++nth)
      copy_image(weights_of(nth), as_image(packed + nth * size));
  }

  const Index taps, count, size;

 private:
  Index first_channel(Index nth) const { return min(nth * kStep, weight_.size[kGroup] - kStep); }

  Image<float> as_image(float* filter) const {
    return interleaved(filter, 1, kStep, weight_.size[kTapRow], weight_.size[kTapColumn], kStep);
  }

  Image<T> weights_of(Index nth) const {
    const Index* stride = weight_.stride;
    return {weight_.data + first_channel(nth) * stride[kGroup],
            {1, kStep, weight_.size[kTapRow], weight_.size[kTapColumn]},
            {0, stride[kGroup], stride[kTapRow], stride[kTapColumn]}};
  }

  const View<T, 5>& weight_;
};

// Walks the rows of the target, which is the input for its gradient and otherwise the output.
// The taps read the other image, the source. Tiling's panels are whole vectors of channels.
template <class T>
class DepthwiseCall {
 public:
  DepthwiseCall(const ConvProblem<T>& problem, Pass pass, RowKernel<T> kernel)
      : problem_(problem),
        pass_(pass),
        kernel_(kernel),
        source_(pass == Pass::kInputGrad ? problem.output : problem.input),
        target_(pass == Pass::kInputGrad ? problem.input : problem.output),
        channels_(problem.weight.size[kGroup]),
        filters_(problem.weight),
        staged_(!has_adjacent_channels(source_) || !has_adjacent_channels(target_)),
        row_bytes_(kStep * sizeof(T) *
                   ceil_div(pixel_count(source_) + pixel_count(target_), target_rows())),
        threads_(threads_worth(problem.threads, cycles())),
        tiling_(target_.size[kBatch], target_.size[kRow], 1,
                max(kBandBytes / (row_bytes_ * (staged_ ? 1 : filters_.count)), kFewestBandRows),
                channels_ / kStep, threads_, staged_) {}

  void convolve() const {
    Scratch shared;
    float* filters = filters_.pack(shared, problem_.bias);
    parallel_tasks(threads_, tiling_.tasks(), [&](Index task) {
      compute(tiling_.tile_of(task), tiling_.panels_of(task), filters);
    });
  }

  void sum_weight_grad() const {
    Scratch shared;
    const Partials<float> partials(shared, tiling_, threads_, filters_.count * filters_.size);
    partials.add_tiles([&](const Tile& tile, Range vectors, float* sums, bool accumulate) {
      if (!accumulate) {
        const Index count = ceil_div(channels_of(vectors).count, kStep) * filters_.size;
        __builtin_memset(sums + vectors.first * filters_.size, 0, count * sizeof(float));
      }
      compute(tile, vectors, sums);
    });
    filters_.unpack(partials.total(0, filters_.count * filters_.size));
  }

  void convolve_alone(Range channels, float* filters) const {
    for (Index image = 0; image < target_.size[kBatch]; ++image) {
      compute_band(image, {0, target_.size[kRow]}, channels,
                   filters + channels.first / kStep * filters_.size);
    }
  }

 private:
  Index target_rows() const { return target_.size[kBatch] * target_.size[kRow]; }

  double cycles() const {
    const double multiply_adds = double(pixel_count(problem_.output)) * filters_.taps;
    const double moves = double(pixel_count(source_) + pixel_count(target_)) * (staged_ ? 6 : 2);
    return filters_.count * (multiply_adds / 2 + moves);
  }

  // The last whole vector takes the channels that are left over too.
  Range channels_of(Range vectors) const {
    const Index end = vectors.end() == channels_ / kStep ? channels_ : vectors.end() * kStep;
    return {vectors.first * kStep, end - vectors.first * kStep};
  }

  Range source_rows(Range rows) const {
    const Axis& axis = problem_.rows;
    const Index last_tap = problem_.weight.size[kTapRow] - 1, height = source_.size[kRow];
    Index first = source_of(axis, rows.first, 0);
    Index end = source_of(axis, rows.end() - 1, last_tap) + 1;
    if (pass_ == Pass::kInputGrad) {
      first = ceil_div(rows.first - axis.origin - last_tap, axis.stride);
      end = ceil_div(rows.end() - axis.origin, axis.stride);
    }
    first = clamp<Index>(first, 0, height);
    return {first, clamp(end, first, height) - first};
  }

  // `band` holds the source's rows `held`. Returns how many rows of taps read inside it.
  int find_tap_rows(Index y, const Image<T>& band, Range held, TapRow<T>* found) const {
    const Axis& axis = problem_.rows;
    const Index* size = problem_.weight.size;
    Index tap = 0, tap_step = 1, row = source_of(axis, y, 0), row_step = 1;
    if (pass_ == Pass::kInputGrad) {
      tap = (y - axis.origin) % axis.stride;
      row = (y - axis.origin) / axis.stride;
      tap_step = axis.stride;
      row_step = -1;
    }
    int count = 0;
    for (; tap < size[kTapRow]; tap += tap_step, row += row_step) {
      if (row < held.first || row >= held.end()) continue;
      found[count++] = {band.data + (row - held.first) * band.stride[kRow],
                        tap * size[kTapColumn] * kStep};
    }
    return count;
  }

  // To the rows that row y + 1 is the first to touch. The source advances for each row of taps.
  void look_ahead(Index image, Index y, RowParams<T>& params) const {
    const Index tiles = ceil_div(params.width, kTilePixels) * filters_.count;
    const auto over = [&](const Image<T>& whole, Index first, Index end, Index steps) {
      const Index offset = image * whole.stride[kBatch] + first * whole.stride[kRow];
      const Index bytes = (end - first) * whole.size[kColumn] * channels_ * sizeof(T);
      return Lookahead{reinterpret_cast<uintptr_t>(whole.data) + offset * sizeof(T),
                       int(ceil_div(bytes, steps * Lookahead::kLineBytes))};
    };
    params.next_source = over(source_, source_rows({y, 1}).end(), source_rows({y + 1, 1}).end(),
                              tiles * max(params.tap_row_count, 1));
    params.next_row = over(target_, y + 1, y + 2, tiles);
  }

  void compute(const Tile& tile, Range vectors, float* filters) const {
    const Index fitting = max<Index>(kSmallBandBytes / (row_bytes_ * tile.rows.count), 1);
    const Index together = staged_ ? fitting : vectors.count;
    for (Index image = tile.images.first; image < tile.images.end(); ++image) {
      for (Index first = vectors.first; first < vectors.end(); first += together) {
        const Range channels = channels_of({first, min(together, vectors.end() - first)});
        compute_band(image, tile.rows, channels, filters + first * filters_.size);
      }
    }
  }

  void compute_band(Index image, Range rows, Range channels, float* filters) const {
    const auto band_of = [&](const Image<T>& whole, Range some_rows) {
      return slice(whole, Tile{{image, 1}, some_rows, {0, whole.size[kColumn]}}, channels);
    };
    const Range held = source_rows(rows);
    const Image<T> given_source = band_of(source_, held), given_target = band_of(target_, rows);
    Scratch scratch;
    const Image<T> source = with_adjacent_channels(scratch, given_source);
    const Image<T> target = with_adjacent_channels(scratch, given_target);
    const bool target_is_staged = !has_adjacent_channels(given_target);
    if (!has_adjacent_channels(given_source)) copy_image(source, given_source);
    if (target_is_staged && pass_ == Pass::kWeightGrad) copy_image(target, given_target);

    TapRow<T>* tap_rows = scratch.take<TapRow<T>>(problem_.weight.size[kTapRow]);
    RowParams<T> params{};
    params.tap_rows = tap_rows;
    params.source_pitch = source.stride[kColumn];
    params.source_width = source.size[kColumn];
    params.pitch = target.stride[kColumn];
    params.width = target.size[kColumn];
    params.channels = channels.count;
    params.padding = -problem_.columns.origin;
    params.filters = filters;
    params.filter_size = filters_.size;
    params.activation = problem_.activation;
    const bool looks_ahead = !staged_ && channels.count == params.pitch &&
                             channels.count == params.source_pitch && !fits_cache(problem_);
    for (Index y = 0; y < rows.count; ++y) {
      params.tap_row_count = find_tap_rows(rows.first + y, source, held, tap_rows);
      if (looks_ahead) look_ahead(image, rows.first + y, params);
      params.row = target.data + y * target.stride[kRow];
      if (problem_.residual) params.residual = params.row + residual_offset(problem_);
      kernel_(params);
    }
    if (target_is_staged && pass_ != Pass::kWeightGrad) copy_image(given_target, target);
  }

  const ConvProblem<T>& problem_;
  const Pass pass_;
  const RowKernel<T> kernel_;
  const Image<T> source_, target_;
  const Index channels_;
  const Filters<T> filters_;
  const bool staged_;
  const Index row_bytes_;  // in both images, for one row of the target and one vector of channels
  const int threads_;
  const Tiling tiling_;
};

template <class T>
bool try_pass(const ConvProblem<T>& problem, Pass pass) {
  const RowKernel<T> kernel = choose_row_kernel(problem, pass);
  if (!kernel || pixel_count(problem.input) == 0) return false;
  const DepthwiseCall<T> call(problem, pass, kernel);
  pass == Pass::kWeightGrad ? call.sum_weight_grad() : call.convolve();
  return true;
}

}  // namespace

template <class T>
bool depthwise_conv2d(const ConvProblem<T>& problem) {
  // Such a layer reuses little and only waits for memory, which the GEMM streams 15% faster.
  const bool only_streams = std::is_same_v<T, float> && problem.weight.size[kTapColumn] == 3 &&
                            problem.columns.stride == 2 && has_adjacent_channels(problem.input) &&
                            !fits_cache(problem);
  return !only_streams && try_pass(problem, Pass::kForward);
}

template <class T>
bool depthwise_weight_grad(const ConvProblem<T>& problem) {
  return try_pass(problem, Pass::kWeightGrad);
}

template bool depthwise_conv2d(const ConvProblem<float>&);
template bool depthwise_conv2d(const ConvProblem<Bfloat16>&);
template bool depthwise_weight_grad(const ConvProblem<float>&);
template bool depthwise_weight_grad(const ConvProblem<Bfloat16>&);

bool DepthwiseConv::suits(const ConvProblem<float>& problem) {
  const Panels<float> panels(problem.weight.size);
  return choose_row_kernel(problem, Pass::kForward) &&
         panels[panels.count - 1].outputs.count >= kStep;
}

DepthwiseConv::DepthwiseConv(const ConvProblem<float>& problem, Storage& storage)
    : panels_(problem.weight.size),
      filters_(Filters<float>(problem.weight).pack(storage, problem.bias)) {}

void DepthwiseConv::run_alone(const ConvProblem<float>& problem, Range some_panels) const {
  const DepthwiseCall<float> call(problem, Pass::kForward,
                                  choose_row_kernel(problem, Pass::kForward));
  call.convolve_alone(panels_.outputs_of(some_panels), filters_);
}

bool depthwise_input_grad(const ConvProblem<float>& problem) {
  return problem.rows.origin <= 0 && try_pass(problem, Pass::kInputGrad);
}

bool depthwise_input_grad_bfloat16(const ConvProblem<Bfloat16>& problem) {
  return problem.rows.origin <= 0 && try_pass(problem, Pass::kInputGrad);
}

}  // namespace facedet::FACEDET_ISA
