// Divides a convolution into tasks: a tile of output pixels by a range of panels.
#pragma once

#include "conv/copy.h"
#include "conv/panels.h"

namespace facedet::FACEDET_ISA {

struct Tile {
  Range images, rows, columns;

  Index pixels() const { return images.count * rows.count * columns.count; }
};

template <class T>
Image<T> slice(Image<T> image, const Tile& tile, Range channels) {
  image = slice(image, kBatch, tile.images.first, tile.images.count);
  image = slice(image, kChannel, channels.first, channels.count);
  image = slice(image, kRow, tile.rows.first, tile.rows.count);
  return slice(image, kColumn, tile.columns.first, tile.columns.count);
}

template <class T>
FACEDET_INLINE Index pixel_count(const Image<T>& image) {
  return image.size[kBatch] * image.size[kRow] * image.size[kColumn];
}

// Calls visit(image, row, column) in the order of the tile's indirection buffer.
template <class Visit>
FACEDET_INLINE void for_each_position(const Tile& tile, Visit visit) {
  for (Index image = tile.images.first; image < tile.images.end(); ++image) {
    for (Index row = tile.rows.first; row < tile.rows.end(); ++row) {
      for (Index column = tile.columns.first; column < tile.columns.end(); ++column) {
        visit(image, row, column);
      }
    }
  }
}

class Tiling {
 public:
  // Threads take different tiles, unless `split_panels` asks for different panels first.
  Tiling(Index images, Index rows, Index columns, Index max_pixels, Index panels, int threads,
         bool split_panels)
      : images_(images), rows_(rows), columns_(columns), panels_(panels) {
    // Whole rows where they fit: memory streams much faster in long runs.
    column_parts_ = ceil_div(columns, max_pixels);
    row_parts_ = ceil_div(rows, max<Index>(max_pixels / ceil_div(columns, column_parts_), 1));
    image_parts_ = ceil_div(images, max<Index>(max_pixels / (rows * columns), 1));

    for (int parts = 2; split_panels && parts <= min<Index>(threads, panels); ++parts) {
      const bool even = panels % parts == 0 || panels >= 4 * parts;
      if (threads % parts == 0 && even) panel_parts = parts;
    }
    const Index sharers = threads / panel_parts;
    while (tiles() % sharers != 0 && tiles() < 24 * sharers) {
      if (image_parts_ < images) {
        ++image_parts_;
      } else if (row_parts_ < rows) {
        ++row_parts_;
      } else if (column_parts_ < columns / 16) {
        ++column_parts_;
      } else {
        panel_parts = min<Index>(panels, threads);
        break;
      }
    }
  }

  Index tiles() const { return image_parts_ * row_parts_ * column_parts_; }
  Index tasks() const { return tiles() * panel_parts; }

  Tile tile_of(Index task) const {
    const Index band = task % tiles() / column_parts_;
    return {part_of(images_, image_parts_, band / row_parts_),
            part_of(rows_, row_parts_, band % row_parts_),
            part_of(columns_, column_parts_, task % column_parts_)};
  }

  Range panels_of(Index task) const { return part_of(panels_, panel_parts, task / tiles()); }

  Index panel_parts = 1;

 private:
  Index images_, rows_, columns_, panels_, image_parts_, row_parts_, column_parts_;
};

// On one thread. `cell_side` is how many pixels a side each of a tile's positions stands for.
template <class T, class Visit>
void for_each_tile(const Image<T>& output, Index max_positions, Visit visit, Index cell_side = 1) {
  const Tiling tiling(output.size[kBatch], ceil_div(output.size[kRow], cell_side),
                      ceil_div(output.size[kColumn], cell_side), max_positions, 1, 1, false);
  for (Index nth = 0; nth < tiling.tiles(); ++nth) visit(tiling.tile_of(nth));
}

}  // namespace facedet::FACEDET_ISA
