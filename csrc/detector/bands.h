// Streams an image through the layers a band of rows at a time. Each layer keeps only the rows that
// later layers still need, so memory follows the image's width, and nothing is computed twice.
#pragma once

#include "scratch.h"
#include "simd.h"

namespace facedet::FACEDET_ISA {

// The output of one layer, of which rows [top, end) are held, and [begin, end) are this band's.
struct Rows {
  Index height, width, pixel_pitch;
  Index top, begin, end, capacity;
  float* data;

  float* row(Index y) const { return data + (y - top) * width * pixel_pitch; }
};

class Bands {
 public:
  // Winograd's cell. Ranges of rows start at its multiples, so that results do not depend on them.
  static constexpr Index kAlignedRows = 4;

  // `outputs` receive their layers' rows whole.
  Bands(Scratch& scratch, const NetworkProblem& problem, const Pixels& image, const Level& level,
        const View<float, 3>*& outputs, Index bands)
      : image(image), problem_(problem), bands_(bands) {
    const int count = problem.layer_count;
    rows_ = scratch.take_zeroed<Rows>(count + 1) + 1;
    rows_[-1] = {image.size[0], image.size[1], 0, 0, 0, 0, 0, nullptr};
    for (int i = 0; i < count; ++i) {
      const Layer& layer = problem.layers[i];
      const bool bytes = problem.sum_bits && !layer.is_output;
      rows_[i].height = level.rows[i];
      rows_[i].width = level.columns[i];
      rows_[i].pixel_pitch = bytes ? layer.channels / 4 : layer.channels;
    }
    // A rehearsal without data finds how many rows each layer holds at most.
    for (Index band = 0; band < bands; ++band) advance_to(band);
    for (int i = 0; i < count; ++i) {
      Rows& rows = rows_[i];
      rows.top = rows.begin = rows.end = 0;
      rows.data = problem.layers[i].is_output
                      ? (outputs++)->data
                      : scratch.take<float>(rows.capacity * rows.width * rows.pixel_pitch);
    }
  }

  // Drops the rows that are finished with, and sets each layer's range for the next band.
  void advance_to(Index band) {
    for (int i = 0; band > 0 && i < problem_.layer_count; ++i) drop_used_rows(i);
    rows_[-1].end = image.size[0] * (band + 1) / bands_;
    for (int i = 0; i < problem_.layer_count; ++i) {
      const Layer& layer = problem_.layers[i];
      Rows& rows = rows_[i];
      Index end = rows.height;
      if (band < bands_ - 1) {
        const Index reach = rows_[layer.input].end + layer.padding - layer.kernel;
        end = min(end, reach < 0 ? 0 : reach / layer.stride + 1);
        if (layer.residual >= 0) end = min(end, rows_[layer.residual].end << layer.residual_shift);
        end -= end % kAlignedRows;
      }
      rows.begin = rows.end;
      rows.end = end;
      rows.capacity = max(rows.capacity, end - rows.top);
    }
  }

  const Rows& operator[](int layer) const { return rows_[layer]; }

  const Pixels image;

 private:
  void drop_used_rows(int source) {
    if (problem_.layers[source].is_output) return;
    Rows& rows = rows_[source];
    Index needed = rows.end;
    for (int i = source + 1; i < problem_.layer_count; ++i) {
      const Layer& layer = problem_.layers[i];
      if (layer.input == source) needed = min(needed, rows_[i].end * layer.stride - layer.padding);
      if (layer.residual == source) needed = min(needed, rows_[i].end >> layer.residual_shift);
    }
    if (needed <= rows.top) return;
    if (rows.data) {
      const Index floats = (rows.end - needed) * rows.width * rows.pixel_pitch;
      __builtin_memmove(rows.data, rows.row(needed), floats * sizeof(float));
    }
    rows.top = needed;
  }

  const NetworkProblem& problem_;
  Index bands_;
  Rows* rows_;  // the image's are at -1
};

}  // namespace facedet::FACEDET_ISA
