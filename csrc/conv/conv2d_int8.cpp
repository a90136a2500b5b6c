#include "conv/conv2d_int8.h"

#include "conv/gemm_int8.h"
#include "conv/target.h"

namespace facedet::FACEDET_ISA {
namespace {

const uint8_t* const* residual_pointers(Scratch& scratch, const Int8Residual& residual,
                                        const Tile& tile) {
  const auto& [image, first_row, shift] = residual;
  const uint8_t** pointers = scratch.take<const uint8_t*>(tile.pixels());
  const uint8_t** next = pointers;
  const Index column_stride = image.stride[kColumn];
  for (Index nth = tile.images.first; nth < tile.images.end(); ++nth) {
    for (Index y = tile.rows.first; y < tile.rows.end(); ++y) {
      const Index row = (first_row + y) >> shift;
      const uint8_t* start = image.data + nth * image.stride[kBatch] + row * image.stride[kRow];
      for (Index x = tile.columns.first, end = tile.columns.end(); x < end; ++x) {
        *next++ = start + (x >> shift) * column_stride;
      }
    }
  }
  return pointers;
}

const int32_t* first_sums_of(Storage& storage, const Layer& layer, Index filter_bytes) {
  const Index count = round_up(layer.channels, kLanes<int32_t>);
  int32_t* sums = storage.take<int32_t>(count);
  __builtin_memset(sums, 0, count * sizeof(int32_t));
  for (Index channel = 0; channel < layer.channels; ++channel) {
    const int8_t* filter = layer.int8.weight.data + channel * filter_bytes;
    Index total = 0;
    for (Index k = 0; k < filter_bytes; ++k) total += filter[k];
    sums[channel] = kInputOffset * total;
  }
  return sums;
}

}  // namespace

Int8Conv::Int8Conv(Storage& storage, const Layer& layer, int sum_bits)
    : layer_(layer),
      sum_bits_(sum_bits),
      filter_bytes_(layer.rows.kernel * layer.columns.kernel * layer.int8.weight.size[3]),
      panels_({1, layer.channels, layer.int8.weight.size[3] / kBytesInWord, layer.rows.kernel,
               layer.columns.kernel}),
      source_(),
      packed_(storage.take<int8_t>(panels_.count * panels_.max_pitch * filter_bytes_)),
      first_sums_(kInputOffset ? first_sums_of(storage, layer, filter_bytes_) : nullptr) {
  source_.rows = axis_of(layer.rows);
  source_.columns = axis_of(layer.columns);
  source_.tap_rows = layer.rows.kernel;
  source_.tap_columns = layer.columns.kernel;
  source_.merged = layer.columns.padding == 0;  // each row of taps is then one run of the input
  max_tile_pixels_ = source_.cached_tile_pixels(layer.int8.weight.size[3], panels_.max_pitch);
  for (Index nth = 0; nth < panels_.count; ++nth) {
    pack(panels_[nth], packed_ + nth * panels_.max_pitch * filter_bytes_);
  }
}

void Int8Conv::pack(const Panel& panel, int8_t* to) const {
  __builtin_memset(to, 0, panel.pitch * filter_bytes_);
  for (Index lane = 0; lane < panel.outputs.count; ++lane) {
    const int8_t* filter = layer_.int8.weight.data + (panel.outputs.first + lane) * filter_bytes_;
    for (Index k = 0; k < filter_bytes_; k += kBytesInWord) {
      __builtin_memcpy(to + k * panel.pitch + lane * kBytesInWord, filter + k, kBytesInWord);
    }
  }
}

template <class Result>
void Int8Conv::run(const Image<Result>& output, const Image<uint8_t>& input, Index first_row,
                   const Int8Residual* residual) const {
  PatchSource<uint8_t> source = source_;
  source.input = input;
  source.rows.origin = first_row;
  for_each_tile(output, max_tile_pixels_, [&](const Tile& tile) {
    Scratch scratch;
    const Patch<uint8_t> patch(scratch, source, tile, {0, input.size[kChannel]});
    Int8GemmParams params{};
    params.rows = tile.pixels();
    params.segments = source.segments();
    params.depth = filter_bytes_ / params.segments;
    params.a = patch.indirection;
    params.a_pitch = patch.pitch;
    params.padding = patch.padding;
    params.layer = &layer_.int8;
    params.bias = layer_.bias;
    if (residual) params.residual = residual_pointers(scratch, *residual, tile);
    Result* const* results = pixel_pointers(scratch, slice(output, tile, {0, layer_.channels}));
    if constexpr (std::is_same_v<Result, float>) {
      params.float_results = results;
    } else {
      params.byte_results = results;
    }
    for (Index nth = 0; nth < panels_.count; ++nth) {
      const Range channels = panels_[nth].outputs;
      params.first_channel = channels.first;
      params.width = channels.count;
      params.b = packed_ + nth * panels_.max_pitch * filter_bytes_;
      if (kInputOffset) params.first_sums = first_sums_ + channels.first;
      gemm_int8(params, sum_bits_);
    }
  });
}

template void Int8Conv::run(const Image<uint8_t>&, const Image<uint8_t>&, Index,
                            const Int8Residual*) const;
template void Int8Conv::run(const Image<float>&, const Image<uint8_t>&, Index,
                            const Int8Residual*) const;

}  // namespace facedet::FACEDET_ISA
