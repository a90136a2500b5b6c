// Streams an image through the layers a band of rows at a time. Each layer keeps only the rows that
// later layers still need, so memory follows the image's width, and nothing is computed twice.
#pragma once

#include "graph/rows.h"
#include "scratch.h"

namespace facedet::FACEDET_ISA {

class Bands {
 public:
  // Winograd's cell. Ranges of rows start at its multiples, so that results do not depend on them.
  static constexpr Index kAlignedRows = 4;

  // `outputs` receive their layers' rows whole.
  Bands(Scratch& scratch, const NetworkLayers& network, const Pixels& image, const Level& level,
        const View<float, 3>*& outputs, Index bands)
      : image(image), network_(network), bands_(bands) {
    const int count = network.count;
    rows_ = scratch.take_zeroed<Rows>(count + 1) + 1;
    begins_ = scratch.take_zeroed<Index>(count);
    capacities_ = scratch.take_zeroed<Index>(count);
    const Index element_bytes = network.sum_bits ? sizeof(uint8_t) : sizeof(float);
    rows_[kNoLayer] = {image.size[0], image.size[1], kImageChannels, element_bytes, 0, 0, 0,
                       nullptr};
    for (int i = 0; i < count; ++i) {
      const Layer& layer = network.layers[i];
      rows_[i].height = level.rows[i];
      rows_[i].width = level.columns[i];
      rows_[i].channels = layer.channels;
      rows_[i].element_bytes = layer.is_output ? sizeof(float) : element_bytes;
    }
    // A rehearsal without data finds how many rows each layer holds at most.
    for (Index band = 0; band < bands; ++band) advance_to(band);
    for (int i = 0; i < count; ++i) {
      Rows& rows = rows_[i];
      rows.top = rows.end = 0;
      if (network.layers[i].is_output) {
        rows.data = (outputs++)->data;
      } else {
        rows.data = scratch.take<char>(capacities_[i] * rows.row_bytes());
      }
    }
  }

  // Drops the rows that are finished with, and sets each layer's range for the next band.
  void advance_to(Index band) {
    for (int i = 0; band > 0 && i < network_.count; ++i) drop_used_rows(i);
    rows_[kNoLayer].end = image.size[0] * (band + 1) / bands_;
    for (int i = 0; i < network_.count; ++i) {
      const Layer& layer = network_.layers[i];
      Rows& rows = rows_[i];
      Index end = rows.height;
      if (band < bands_ - 1) {
        const Index reach = rows_[layer.input].end + layer.rows.padding - layer.rows.kernel;
        end = min(end, reach < 0 ? 0 : reach / layer.rows.stride + 1);
        if (layer.residual >= 0) end = min(end, rows_[layer.residual].end << layer.residual_shift);
        end -= end % kAlignedRows;
      }
      begins_[i] = rows.end;
      rows.end = end;
      capacities_[i] = max(capacities_[i], end - rows.top);
    }
  }

  const Rows& operator[](int layer) const { return rows_[layer]; }

  const Rows* values() const { return rows_; }
  // The rows that this band adds.
  Range new_rows(int layer) const { return {begins_[layer], rows_[layer].end - begins_[layer]}; }

  const Pixels image;

 private:
  void drop_used_rows(int source) {
    if (network_.layers[source].is_output) return;
    Rows& rows = rows_[source];
    Index needed = rows.end;
    for (int i = source + 1; i < network_.count; ++i) {
      const Layer& layer = network_.layers[i];
      if (layer.input == source)
        needed = min(needed, rows_[i].end * layer.rows.stride - layer.rows.padding);
      if (layer.residual == source) needed = min(needed, rows_[i].end >> layer.residual_shift);
    }
    rows.drop_rows_before(needed);
  }

  const NetworkLayers& network_;
  Index bands_;
  Rows* rows_;  // the image's are at kNoLayer, just before the first
  Index *begins_, *capacities_;
};

}  // namespace facedet::FACEDET_ISA
