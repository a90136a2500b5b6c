// One tile of the im2col matrix, as an indirection buffer: a pointer to the input channels under
// each tap of each pixel. Input whose channels are not adjacent is first staged, a tile at a time.
#pragma once

#include "conv/axis.h"
#include "conv/tiling.h"
#include "scratch.h"

namespace facedet::FACEDET_ISA {

template <class T>
struct PatchSource {
  Image<T> input;
  Axis rows, columns;
  Index tap_rows, tap_columns;
  Index output_rows, output_columns;
  bool staged;
  // Each row of taps is one segment of the GEMM, because few channels make too short a one.
  bool merged;

  Index segments() const { return merged ? tap_rows : tap_rows * tap_columns; }

  // About how many input pixels one more output pixel brings.
  Index pixels_per_output() const {
    return min(rows.stride, 2 * tap_rows) * min(columns.stride, 2 * tap_columns);
  }

  // The largest tile that is sure to keep its pointers and staged input within 8 MB.
  Index pixel_limit(Index channels) const {
    const Index per_tap = sizeof(T*) + (staged ? 4 * channels * sizeof(T) : 0);
    return max<Index>((8 << 20) / (tap_rows * tap_columns * per_tap), 1);
  }

  // The tile whose input, pointers and results stay in the L2 cache beside a block of weights.
  Index cached_tile_pixels(Index channels, Index panel_width) const {
    constexpr Index kTileBytes = 320 << 10;
    const Index pixel_bytes =
        (channels * pixels_per_output() + panel_width) * sizeof(T) + segments() * sizeof(T*);
    // Staging copies the rows that a tile shares with its neighbours, so it wants several.
    const Index fewest = staged && tap_rows > 1 ? 4 * output_columns : 0;
    return min(max(kTileBytes / pixel_bytes, clamp<Index>(fewest, 120, 4096)),
               pixel_limit(channels));
  }
};

template <class T>
PatchSource<T> patch_source(const ConvProblem<T>& problem) {
  const Index* size = problem.weight.size;
  const Axis& columns = problem.columns;
  const bool merged = size[kGroup] == 1 && size[kIn] < 8 && size[kTapColumn] > 1 &&
                      columns.dilation == 1 && columns.stride <= size[kTapColumn] && !columns.table;
  return {problem.input,
          problem.rows,
          columns,
          size[kTapRow],
          size[kTapColumn],
          problem.output.size[kRow],
          problem.output.size[kColumn],
          merged || !has_adjacent_channels(problem.input),
          merged};
}

// The positions along one axis that a tile reads, and where they are held.
class PatchAxis {
 public:
  static constexpr Index kPadding = INT64_MIN;

  PatchAxis(const Axis& axis, Range outputs, Index total_outputs, Index taps, Index input_size)
      : axis_(axis),
        outputs_(outputs),
        total_outputs_(total_outputs),
        taps_(taps),
        input_size_(input_size),
        held_{0, input_size} {}

  // Holds the whole span that the taps cover, or else, if that is mostly gaps, each tap's own.
  void stage(bool with_padding) {
    Index first = source_of(axis_, outputs_.first, 0);
    Index end = source_of(axis_, outputs_.first + outputs_.count - 1, taps_ - 1) + 1;
    if (!with_padding) {
      first = clamp<Index>(first, 0, input_size_);
      end = clamp<Index>(end, 0, input_size_);
    }
    with_padding_ = with_padding;
    by_tap_ = end - first > 2 * taps_ * outputs_.count;
    held_ = by_tap_ ? Range{0, taps_ * outputs_.count} : Range{first, end - first};
  }

  Index size() const { return held_.count; }
  bool holds_padding() const {
    return with_padding_ && (held_.first < 0 || held_.first + held_.count > input_size_);
  }

  // Calls copy(to, from) with the matching parts of the staged image and the input.
  template <class T, class Copy>
  void for_each_run(ImageDim dim, const Image<T>& to, const Image<T>& from, Copy copy) const {
    if (!by_tap_) {
      const Index first = max<Index>(held_.first, 0);
      const Index count = min(held_.first + held_.count, input_size_) - first;
      if (count > 0)
        copy(slice(to, dim, first - held_.first, count), slice(from, dim, first, count));
      return;
    }
    for (Index tap = 0; tap < taps_; ++tap) {
      const Range run = unpadded(axis_, outputs_, tap, input_size_);
      if (run.count <= 0) continue;
      copy(slice(to, dim, tap * outputs_.count + run.first - outputs_.first, run.count),
           slice(from, dim, source_of(axis_, run.first, tap), run.count, axis_.stride));
    }
  }

  // Writes offsets[output] for one tap, in elements, or kPadding.
  void locate(Index tap, Index stride, Index* offsets) const {
    for (Index i = 0; i < outputs_.count; ++i) {
      const Index output = outputs_.first + i;
      const Index source =
          axis_.table ? axis_.table[tap * total_outputs_ + output] : source_of(axis_, output, tap);
      const Index position = by_tap_ ? tap * outputs_.count + i : source - held_.first;
      const bool held = with_padding_ || (source >= 0 && source < input_size_);
      offsets[i] = held ? position * stride : kPadding;
    }
  }

 private:
  Axis axis_;
  Range outputs_;
  Index total_outputs_, taps_, input_size_;
  Range held_;
  bool by_tap_ = false, with_padding_ = false;
};

template <class T>
class Patch {
 public:
  Patch(Scratch& scratch, const PatchSource<T>& source, const Tile& tile, Range channels) {
    Image<T> image = slice(source.input, kBatch, tile.images.first, tile.images.count);
    image = slice(image, kChannel, channels.first, channels.count);
    PatchAxis rows(source.rows, tile.rows, source.output_rows, source.tap_rows, image.size[kRow]);
    PatchAxis columns(source.columns, tile.columns, source.output_columns, source.tap_columns,
                      image.size[kColumn]);
    if constexpr (sizeof(T) > 1) {  // bytes always have adjacent channels
      if (source.staged) {
        rows.stage(false);
        columns.stage(source.merged);
        image = stage(scratch, image, rows, columns, source.merged);
      }
    }
    const Index segment_length = channels.count * (source.merged ? source.tap_columns : 1);
    padding = scratch.take_zeroed<T>(segment_length + kSpareRows);
    pitch = tile.pixels() + kSpareRows;
    indirection = scratch.take<const T*>(source.segments() * pitch);
    fill_indirection(source, tile, image, rows, columns);
  }

  const T** indirection;  // [segment][pixel], each at the first of the patch's channels
  Index pitch;
  const T* padding;

 private:
  // The result is followed by kSpareRows readable elements.
  static Image<T> stage(Scratch& scratch, const Image<T>& input, const PatchAxis& rows,
                        const PatchAxis& columns, bool merged) {
    const Index images = input.size[kBatch], channels = input.size[kChannel];
    Index pixel_pitch = merged || channels < kLanes<T> ? channels : round_up(channels, kLanes<T>);
    // Pixels a multiple of 1 KB apart would compete for a few sets of the L1 cache.
    if (pixel_pitch * sizeof(T) % 1024 == 0) pixel_pitch += 64 / sizeof(T);
    const Index size = images * rows.size() * columns.size() * pixel_pitch + kSpareRows;
    // The bfloat16 product reads in pairs, and so one element past an odd number.
    const bool gaps_are_read = std::is_same_v<T, Bfloat16> && channels % 2 == 1;
    T* data = columns.holds_padding() || gaps_are_read ? scratch.take_zeroed<T>(size)
                                                       : scratch.take<T>(size);
    const Image<T> staged =
        interleaved(data, images, channels, rows.size(), columns.size(), pixel_pitch);
    rows.for_each_run(kRow, staged, input, [&](const Image<T>& to, const Image<T>& from) {
      columns.for_each_run(kColumn, to, from, copy_image<T, T>);
    });
    return staged;
  }

  void fill_indirection(const PatchSource<T>& source, const Tile& tile, const Image<T>& image,
                        const PatchAxis& rows, const PatchAxis& columns) {
    constexpr int kStep = kLanes<Index>;
    const Index height = tile.rows.count, width = tile.columns.count;
    const Index tap_columns = source.segments() / source.tap_rows;
    Scratch scratch;
    Index* row_offsets = scratch.take<Index>(source.tap_rows * height);
    Index* column_offsets = scratch.take_zeroed<Index>(width + kStep);
    for (Index tap = 0; tap < source.tap_rows; ++tap) {
      rows.locate(tap, image.stride[kRow] * Index{sizeof(T)}, row_offsets + tap * height);
    }
    const Vec<Index> zeros = splat(reinterpret_cast<Index>(padding));
    for (Index tap_column = 0; tap_column < tap_columns; ++tap_column) {
      columns.locate(tap_column, image.stride[kColumn] * Index{sizeof(T)}, column_offsets);
      for (Index tap_row = 0; tap_row < source.tap_rows; ++tap_row) {
        const T** to = indirection + (tap_row * tap_columns + tap_column) * pitch;
        for (Index n = 0; n < tile.images.count; ++n) {
          const Index start = reinterpret_cast<Index>(image.data + n * image.stride[kBatch]);
          for (Index y = 0; y < height; ++y, to += width) {
            const Index row = row_offsets[tap_row * height + y];
            for (Index x = 0; x < width; x += kStep) {  // overruns into what is written next
              const Vec<Index> column = load(column_offsets + x);
              Vec<Index> addresses = zeros;
              if (row != PatchAxis::kPadding) {
                addresses = column == PatchAxis::kPadding ? zeros : start + row + column;
              }
              __builtin_memcpy(to + x, &addresses, sizeof(addresses));
            }
          }
        }
        for (int i = 0; i < kSpareRows; ++i) to[i] = padding;
      }
    }
  }
};

}  // namespace facedet::FACEDET_ISA
