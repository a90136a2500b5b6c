// A spatial hash that finds every box whose IoU with a given one may exceed a threshold.
//
// IoU > t needs an IoU > t along each axis alone. So the sides of the two boxes are within a factor
// t of each other, and their centres are less than (w1 + w2) / 2 * (1 - t) / (1 + t) apart.
// Boxes are split into levels by width and by height. Each level has cells in proportion to its
// boxes, hashed into its own part of one table, so neither extent nor outliers matter.
// Neighbouring cells of a row stay adjacent, so a query reads a few contiguous spans of slots.
// Where a sample shows the cells to be crowded, they are made smaller.
#pragma once

#include "boxes/lanes.h"
#include "boxes/sort.h"
#include "scratch.h"

namespace facedet::FACEDET_ISA {

template <class T>
class Grid {
 public:
  Grid(Scratch& scratch, const Box<T>* boxes, Index count, T threshold) {
    slot_of_ = scratch.take<uint32_t>(count + kStep);
    choose_typical_size(boxes, count);
    assign_levels(boxes, count, threshold);
    const uint32_t cells = lay_out_levels();

    // Shifted by one, so that handing out the slots leaves each entry at its own cell's start.
    cell_start_ = scratch.take_zeroed<uint32_t>(cells + 1);
    uint32_t* next_slot = cell_start_ + 1;
    // With many sizes, the larger boxes would have to read too many rows of small cells.
    const bool alike = population_[kCommonLevel] > count - count / 8;
    if (count >= kFewestToSample && alike)
      shrink_cells(typical_occupancy(boxes, count, next_slot), count);
    assign_cells(boxes, count, slot_of_);
    for (Index i = 0; i < count; ++i) ++next_slot[slot_of_[i]];
    counts_to_starts(next_slot, cells);
    for (Index i = 0; i < count; ++i) slot_of_[i] = next_slot[slot_of_[i]]++;
    slots_ = scratch.take<Box<T>>(count + kStep);
  }

  // Follows construction, with the same boxes. Until then only slot_of may be used.
  void fill_slots(const Box<T>* boxes, Index count) {
    for (Index i = 0; i < count; ++i) {
      __builtin_prefetch(slots_ + slot_of_[min<Index>(i + 32, count - 1)], 1);
      slots_[slot_of_[i]] = boxes[i];
    }
    for (int i = 0; i < kStep; ++i) slots_[count + i] = {};
  }

  // The boxes in cell order, followed by a vector's worth of empty ones.
  const Box<T>* slots() const { return slots_; }
  uint32_t slot_of(Index box) const { return slot_of_[box]; }
  const uint32_t* cell_starts() const { return cell_start_; }

  // Calls visit(first_cell, end_cell) on spans that may overlap and that hold every near box.
  template <class Visit>
  FACEDET_INLINE void for_each_span(const Box<T>& box, Visit&& visit) const {
    const T width = box.x2 - box.x1, height = box.y2 - box.y1;
    if (!can_overlap(width, height)) return;
    const T widest = min(width * inverse_bound_, x_.largest);
    const T tallest = min(height * inverse_bound_, y_.largest);
    if (only_level_ >= 0) return visit_level(only_level_, box, widest, tallest, visit);
    const int first_x = x_.level(width * bound_), last_x = x_.level(widest);
    const int first_y = y_.level(height * bound_), last_y = y_.level(tallest);
    for (int y = first_y; y <= last_y; ++y) {
      for (int x = first_x; x <= last_x; ++x) {
        const int level = y * kAxisLevels + x;
        if (population_[level] == 0) continue;
        visit_level(level, box, min(widest, x_.ceiling[x]), min(tallest, y_.ceiling[y]), visit);
      }
    }
  }

 private:
  static constexpr int kStep = kLanes<T>;
  static constexpr int kAxisLevels = 8, kOctavesPerLevel = 4;
  static constexpr int kInertLevel = kAxisLevels * kAxisLevels, kLevels = kInertLevel + 1;
  static constexpr int kCommonLevel = kAxisLevels / 2 * (kAxisLevels + 1);
  static constexpr int kMantissaBits = sizeof(T) == 4 ? 23 : 52;
  static constexpr T kEpsilon = T{1} / (Index{1} << kMantissaBits);
  // Cell sides, in typical reaches. Tall cells keep most queries to one row.
  static constexpr T kCellWidth = 1.25, kCellHeight = 10;
  static constexpr Index kFewestToSample = 1000;
  using Bits = SameSizeInt<T>;

  using Cells = Vec<uint32_t, kStep>;

  // A positive float's bits are close to its logarithm, and ordered like it.
  struct SizeScale {
    static constexpr int kLevelShift = kMantissaBits + 2;
    static_assert(kOctavesPerLevel == 1 << 2);

    void centre_on(T typical) {
      const Bits half_level = Bits{1} << (kLevelShift - 1);
      origin =
          bits_as<Bits>(clamp<T>(typical, 1e-15, 1e15)) - kAxisLevels * half_level - half_level;
      for (int i = 0; i < kAxisLevels; ++i) {
        middle[i] = bits_as<T>(origin + (2 * i + 1) * half_level);
        ceiling[i] = bits_as<T>(origin + (2 * i + 2) * half_level);
      }
      ceiling[kAxisLevels - 1] = kInfinity<T>;
    }

    template <class B>
    FACEDET_INLINE B level_of_bits(B bits) const {
      return min((max(bits, B{} + origin) - origin) >> kLevelShift, B{} + (kAxisLevels - 1));
    }
    FACEDET_INLINE int level(T size) const { return level_of_bits(bits_as<Bits>(size)); }

    Bits origin;
    T largest, middle[kAxisLevels], ceiling[kAxisLevels];
  };

  template <class V>
  static FACEDET_INLINE auto can_overlap(V width, V height) {
    const V size = width * height;
    return (min(width, size) > 0) & (size < kInfinity<T>);
  }

  // Clamped, so that converting it to an integer is defined and keeps the order.
  template <class V>
  static FACEDET_INLINE V in_cells(V position, V cells_per_unit) {
    constexpr T kLimit = Bits{1} << (8 * sizeof(T) - 3);
    return min(max(position * cells_per_unit, V{} - kLimit), V{} + kLimit);
  }

  template <class V>
  static FACEDET_INLINE V centre(V low, V high) {
    return low * T{0.5} + high * T{0.5};
  }

  template <class U>
  static FACEDET_INLINE U row_offset(U row, U hash_shift) {
    return (row * 0x9E3779B1u) >> hash_shift;
  }

  void choose_typical_size(const Box<T>* boxes, Index count) {
    double width_bits = 0, height_bits = 0, samples = 0;
    for (Index i = 0; i < count; i += count / 64 + 1) {
      const T width = boxes[i].x2 - boxes[i].x1, height = boxes[i].y2 - boxes[i].y1;
      if (!can_overlap(width, height)) continue;
      width_bits += bits_as<Bits>(width);
      height_bits += bits_as<Bits>(height);
      ++samples;
    }
    x_.centre_on(samples ? bits_as<T>(Bits(width_bits / samples)) : 1);
    y_.centre_on(samples ? bits_as<T>(Bits(height_bits / samples)) : 1);
  }

  // Leaves each box's level in slot_of_.
  void assign_levels(const Box<T>* boxes, Index count, T threshold) {
    Vec<T> widest{}, tallest{}, smallest = splat(kInfinity<T>);
    for (Index i = 0; i < count; i += kStep) {
      BoxLanes<T> box = load_boxes(boxes + i, count - i);
      const Vec<T> width = box.x2 - box.x1, height = box.y2 - box.y1;
      const auto active = can_overlap(width, height);
      widest = active ? max(widest, width) : widest;
      tallest = active ? max(tallest, height) : tallest;
      smallest = active ? min(smallest, width * height) : smallest;
      const IntVec<T> by_size =
          y_.level_of_bits(IntVec<T>(height)) * kAxisLevels + x_.level_of_bits(IntVec<T>(width));
      const IntVec<T> level = active ? by_size : kInertLevel;
      store(slot_of_ + i, __builtin_convertvector(level, Cells));
      const int lanes = lanes_before<T>(count, i);
      if (greater_bits<T>(level == kCommonLevel ? Vec<T>{} : splat<T>(1), Vec<T>{}) == 0) {
        population_[kCommonLevel] += lanes;
      } else {
        for (int lane = 0; lane < lanes; ++lane) ++population_[slot_of_[i + lane]];
      }
    }
    x_.largest = y_.largest = 0;
    // The margins cover the rule's rounding, which has no bound once areas are near underflow.
    bound_ = max<T>(threshold * T{0.9999} - T{1e-9}, 0);
    for (int lane = 0; lane < kStep; ++lane) {
      x_.largest = max(x_.largest, widest[lane]);
      y_.largest = max(y_.largest, tallest[lane]);
      if (smallest[lane] < (sizeof(T) == 4 ? 1e-30 : 1e-290)) bound_ = 0;
    }
    inverse_bound_ = bound_ > 0 ? 1 / bound_ : kInfinity<T>;
    reach_ = T{0.5001} * (1 - bound_) / (1 + bound_);
    if (population_[kCommonLevel] + population_[kInertLevel] == count) only_level_ = kCommonLevel;
  }

  uint32_t lay_out_levels() {
    const T reach = max<T>(3 * reach_, 0.02);
    uint32_t cells = 0;
    for (int level = 0; level < kLevels; ++level) {
      if (population_[level] == 0 && level != kInertLevel) continue;
      const int bits = max(bit_width(population_[level]), 1);
      first_cell_[level] = cells;
      hash_shift_[level] = 32 - bits;
      columns_per_unit_[level] = 1 / (kCellWidth * reach * x_.middle[level % kAxisLevels]);
      rows_per_unit_[level] =
          1 / (kCellHeight * reach * y_.middle[level / kAxisLevels % kAxisLevels]);
      cells += 1u << bits;
    }
    return cells;
  }

  // How many boxes share a typical one's cell, from how often two of a random sample do.
  // `counts` has a zero for each cell, and is left so.
  T typical_occupancy(const Box<T>* boxes, Index count, uint32_t* counts) const {
    const Index samples = Index(__builtin_sqrt(count));
    Scratch scratch;
    Box<T>* sample = scratch.take<Box<T>>(samples);
    uint32_t* cells = scratch.take<uint32_t>(samples + kStep);
    uint32_t random = 1;
    for (Index i = 0; i < samples; ++i) {
      random = random * 1664525 + 1013904223;
      const Index chosen = random * count >> 32;
      sample[i] = boxes[chosen];
      cells[i] = slot_of_[chosen];
    }
    for (int i = 0; i < kStep; ++i) cells[samples + i] = kInertLevel;
    assign_cells(sample, samples, cells);
    Index pairs = 0;
    for (Index i = 0; i < samples; ++i) {
      if (cells[i] < first_cell_[kInertLevel]) pairs += counts[cells[i]]++;
    }
    for (Index i = 0; i < samples; ++i) counts[cells[i]] = 0;
    return 2 * pairs;  // the sample has count / 2 pairs
  }

  // Among a detector's raw candidates, a cell holds far more boxes than a query has to read.
  void shrink_cells(T occupancy, Index count) {
    constexpr T kCrowded = 64, kWanted = 32, kNarrowing = 8, kMostFlattening = 24;
    // Boxes that all share a cell are usually one heap, which its first box strikes out.
    if (occupancy < kCrowded || occupancy > T{0.9} * count) return;
    columns_per_unit_[kCommonLevel] *= kNarrowing;
    rows_per_unit_[kCommonLevel] *= min<T>(occupancy / kWanted, kMostFlattening);
  }

  // Replaces each box's level with its cell.
  void assign_cells(const Box<T>* boxes, Index count, uint32_t* levels) const {
    const bool uniform = only_level_ >= 0 && population_[kInertLevel] == 0;
    for (Index i = 0; i < count; i += kStep) {
      const auto of_level = [&](const auto* table) {
        using Entry = std::decay_t<decltype(*table)>;
        if (uniform) return splat<Entry, kStep>(table[only_level_]);
        Vec<Entry, kStep> entries{};
        FACEDET_UNROLL
        for (int lane = 0; lane < kStep; ++lane) entries[lane] = table[levels[i + lane]];
        return entries;
      };
      const auto cell_along = [&](Vec<T> low, Vec<T> high, const T* per_unit) {
        const Vec<T> position = in_cells(centre(low, high), of_level(per_unit));
        return __builtin_convertvector(__builtin_convertvector(position, IntVec<T>), Cells);
      };
      BoxLanes<T> box = load_boxes(boxes + i, count - i);
      const Cells column = cell_along(box.x1, box.x2, columns_per_unit_);
      const Cells row = cell_along(box.y1, box.y2, rows_per_unit_);
      const Cells shift = of_level(hash_shift_);
      const Cells within = (row_offset(row, shift) + column) & (~Cells{} >> shift);
      store(levels + i, of_level(first_cell_) + within);
    }
  }

  struct Range {
    Bits first, last;
  };

  FACEDET_INLINE Range cells_in_reach(T low, T high, T partner_size, T per_unit) const {
    const T middle = centre(low, high);
    const T reach = (high - low + partner_size) * reach_ + max(middle, -middle) * (4 * kEpsilon);
    return {Bits(in_cells(middle - reach, per_unit)), Bits(in_cells(middle + reach, per_unit))};
  }

  template <class Visit>
  FACEDET_INLINE void visit_level(int level, const Box<T>& box, T widest, T tallest,
                                  Visit& visit) const {
    const Range columns = cells_in_reach(box.x1, box.x2, widest, columns_per_unit_[level]);
    const Range rows = cells_in_reach(box.y1, box.y2, tallest, rows_per_unit_[level]);
    const uint32_t base = first_cell_[level], shift = hash_shift_[level];
    const uint32_t size = (~0u >> shift) + 1,
                   length = min<Index>(columns.last - columns.first + 1, size);
    // A row costs about as much as a vector of slots, so reading the whole level may be cheaper.
    if (min<Index>(rows.last - rows.first + 1, size) * (length + kStep) >= size)
      return visit(base, base + size);
    for (Bits row = rows.first; row <= rows.last; ++row) {
      const uint32_t first = (row_offset<uint32_t>(row, shift) + columns.first) & (size - 1);
      visit(base + first, base + min(first + length, size));
      if (first + length > size) visit(base, base + first + length - size);
    }
  }

  SizeScale x_, y_;
  T bound_, inverse_bound_, reach_;
  int only_level_ = -1;
  uint32_t population_[kLevels] = {}, first_cell_[kLevels], hash_shift_[kLevels];
  T columns_per_unit_[kLevels], rows_per_unit_[kLevels];
  uint32_t *slot_of_, *cell_start_;
  Box<T>* slots_;
};

}  // namespace facedet::FACEDET_ISA
