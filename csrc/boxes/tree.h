// A packed R-tree of boxes, from which boxes can be removed. A node has a child in each lane.
//
// The grid relies on a high IoU needing like sizes. That fails for overlap by the smaller box, and
// for the bounds of rotated boxes. The tree instead bounds the overlap with a whole subtree, and
// skips subtrees that have been emptied, so a crowd of large boxes is not read again for each small
// one. Boxes are packed by size and then along a Hilbert curve through the ranks of their centres,
// which no outlier can stretch.
#pragma once

#include "boxes/lanes.h"
#include "boxes/sort.h"
#include "scratch.h"

namespace facedet::FACEDET_ISA {

// A shape as the tree sees it. One whose area is not positive and finite overlaps nothing.
template <class T>
struct Bounded {
  Box<T> bounds;
  T area;

  FACEDET_INLINE bool is_solid() const {
    return (bounds.x2 > bounds.x1) & (area > 0) & (area < kInfinity<T>);
  }
};

template <class T>
class Tree {
 public:
  // For at least one shape. Slots number them in the tree's own order.
  Tree(Scratch& scratch, const Bounded<T>* shapes, Index count)
      : shape_in_(scratch.take<uint32_t>(count)),
        found_(scratch.take<uint32_t>(count)),
        parents_(scratch.take<uint32_t>(count)) {
    for (Index nodes = count; depth_ == 0 || nodes > 1; ++depth_) {
      const Index children = nodes;
      nodes = ceil_div(children, kFanOut);
      levels_[depth_] = {scratch.take<Node>(nodes), scratch.take<uint32_t>(nodes), children};
    }
    pack(shapes, count);
    fill_level(levels_[0], [&](Index slot) {
      const Bounded<T>& shape = shapes[shape_in_[slot]];
      return shape.is_solid() ? Subtree<T>{shape.bounds, shape.area, shape.area} : kNothing;
    });
    for (int level = 1; level < depth_; ++level) {
      fill_level(levels_[level],
                 [&](Index child) { return summary(levels_[level - 1].nodes[child]); });
    }
  }

  uint32_t shape_in(Index slot) const { return shape_in_[slot]; }

  FACEDET_INLINE bool holds(uint32_t slot) const {
    return levels_[0].present[slot / kFanOut] >> (slot % kFanOut) & 1;
  }

  // The leaf and its parent, which a search around the slot's shape will read.
  FACEDET_INLINE void prefetch_around(uint32_t slot) const {
    for (int level = 0; level < min(depth_, 2); ++level) {
      slot /= kFanOut;
      const char* node = reinterpret_cast<const char*>(levels_[level].nodes + slot);
      for (size_t line = 0; line < sizeof(Node); line += 64) __builtin_prefetch(node + line);
    }
  }

  FACEDET_INLINE void remove(uint32_t slot) {
    for (int level = 0; level < depth_; ++level, slot /= kFanOut) {
      if (levels_[level].present[slot / kFanOut] &= ~(1u << (slot % kFanOut))) break;
    }
  }

  struct Found {
    uint32_t* slots;  // the caller's to change, until the next search
    Index count;
  };

  // The slots whose overlap with `shape` may exceed the threshold. Each operation rounds in the
  // same direction as the rule's, so for shapes that fill their bounds the answer is exact.
  FACEDET_INLINE Found search(const Bounded<T>& shape, Metric metric, T threshold) {
    if (!shape.is_solid()) return {found_, 0};
    BoxLanes<T> bounds = splat_box(shape.bounds);
    const Vec<T> own = splat(shape.area);
    uint32_t *parents = parents_, *found = found_;
    found[0] = 0;
    Index count = 1;
    for (int level = depth_ - 1; level >= 0; --level) {
      uint32_t* const spare = parents;
      parents = found;
      found = spare;
      const Index parent_count = count;
      count = 0;
      for (Index i = 0; i < parent_count; ++i) {
        const Node& node = levels_[level].nodes[parents[i]];
        const Vec<T> shared = min(intersection(bounds, node.bounds), min(own, node.largest));
        const Vec<T> whole = metric == Metric::kIos ? smaller_area<T>(own, node.smallest)
                                                    : (own + node.smallest) - shared;
        uint32_t lanes = greater_bits<T>(shared / whole, splat(threshold));
        for (lanes &= levels_[level].present[parents[i]]; lanes; lanes &= lanes - 1) {
          found[count++] = parents[i] * kFanOut + __builtin_ctz(lanes);
        }
      }
    }
    return {found, count};
  }

 private:
  static constexpr uint32_t kFanOut = kLanes<T>;
  static constexpr int kRankBits = 13;  // of each axis, which leaves six bits of a key for the size

  template <class V>
  struct Subtree {
    Box<V> bounds;
    V smallest, largest;  // areas
  };
  using Node = Subtree<Vec<T>>;
  static constexpr Subtree<T> kNothing = {
      {kInfinity<T>, kInfinity<T>, -kInfinity<T>, -kInfinity<T>}, kInfinity<T>, 0};

  struct Level {
    Node* nodes;
    uint32_t* present;  // a bit for each child that still holds a shape
    Index children;
  };

  template <class ChildAt>
  static void fill_level(const Level& level, ChildAt child_at) {
    for (Index first = 0; first < level.children; first += kFanOut) {
      Node& node = level.nodes[first / kFanOut];
      const int lanes = lanes_before<T>(level.children, first);
      level.present[first / kFanOut] = (1u << lanes) - 1;
      for (int lane = 0; lane < kLanes<T>; ++lane) {
        const Subtree<T> child = lane < lanes ? child_at(first + lane) : kNothing;
        node.bounds.x1[lane] = child.bounds.x1;
        node.bounds.y1[lane] = child.bounds.y1;
        node.bounds.x2[lane] = child.bounds.x2;
        node.bounds.y2[lane] = child.bounds.y2;
        node.smallest[lane] = child.smallest;
        node.largest[lane] = child.largest;
      }
    }
  }

  static Subtree<T> summary(const Node& node) {
    const auto least = [](Vec<T> lanes) { return reduce_lanes<T>(lanes, min<Vec<T>>); };
    const auto most = [](Vec<T> lanes) { return reduce_lanes<T>(lanes, max<Vec<T>>); };
    const BoxLanes<T>& box = node.bounds;
    return {{least(box.x1), least(box.y1), most(box.x2), most(box.y2)},
            least(node.smallest),
            most(node.largest)};
  }

  // Each shape's rank by `position_of`, scaled to kRankBits bits. Equal positions share a rank.
  template <class PositionOf>
  static void rank(Keyed<uint32_t>* items, Index count, uint32_t* ranks, PositionOf position_of) {
    for (Index i = 0; i < count; ++i) {
      items[i] = {visiting_key<uint32_t>(float(position_of(i))), uint32_t(i)};
    }
    sort_by_key(items, count);
    const double scale = double(1 << kRankBits) / count;
    for (Index i = 0, first_equal = 0; i < count; ++i) {
      first_equal = items[i].key == items[first_equal].key ? first_equal : i;
      ranks[items[i].index] = first_equal * scale;
    }
  }

  static FACEDET_INLINE Vec<uint32_t> along_hilbert_curve(Vec<uint32_t> x, Vec<uint32_t> y) {
    Vec<uint32_t> distance{};
    for (int bit = kRankBits - 1; bit >= 0; --bit) {
      // All ones or all zeros. The lower quadrants hold the curve mirrored about a diagonal.
      const Vec<uint32_t> right = -(x >> bit & 1), lower = (y >> bit & 1) - 1;
      distance = distance << 2 | ((right & 3) ^ (~lower & 1));
      const Vec<uint32_t> change = (x ^ y ^ right) & lower;
      x ^= change;
      y ^= change;
    }
    return distance;
  }

  // A positive float's bits are close to its logarithm.
  static FACEDET_INLINE uint32_t logarithm(T side) { return bits_as<uint32_t>(float(side)); }

  void pack(const Bounded<T>* shapes, Index count) {
    constexpr int kStep = kLanes<uint32_t>;
    // A class of size spans four octaves, and the first is centred on the typical size.
    constexpr int kClassShift = 23 + 2;
    uint64_t width_sum = 0, height_sum = 0, solid = 0;
    // Far from the origin, floats could not tell the centres apart.
    Box<T> origin{};
    for (Index i = 0; i < count; i += count / 64 + 1) {
      if (!shapes[i].is_solid()) continue;
      const Box<T>& box = shapes[i].bounds;
      width_sum += logarithm(box.x2 - box.x1);
      height_sum += logarithm(box.y2 - box.y1);
      if (solid++ == 0 || distance_from_zero(box) < distance_from_zero(origin)) origin = box;
    }
    const auto size_class = [&](T side, uint32_t typical) {
      return (logarithm(side) - typical + (1u << (kClassShift - 1))) >> kClassShift & 7;
    };
    const uint32_t typical_width = width_sum / max<uint64_t>(solid, 1);
    const uint32_t typical_height = height_sum / max<uint64_t>(solid, 1);

    Scratch scratch;
    Keyed<uint32_t>* items = scratch.take<Keyed<uint32_t>>(count);
    uint32_t* columns = scratch.take_zeroed<uint32_t>(count + kStep);
    uint32_t* rows = scratch.take_zeroed<uint32_t>(count + kStep);
    rank(items, count, columns, [&](Index i) {
      return (shapes[i].bounds.x1 - origin.x1) + (shapes[i].bounds.x2 - origin.x1);
    });
    rank(items, count, rows, [&](Index i) {
      return (shapes[i].bounds.y1 - origin.y1) + (shapes[i].bounds.y2 - origin.y1);
    });
    for (Index first = 0; first < count; first += kStep) {
      const Vec<uint32_t> distance = along_hilbert_curve(load(columns + first), load(rows + first));
      for (Index i = first; i < min(first + kStep, count); ++i) {
        const Box<T>& box = shapes[i].bounds;
        const uint32_t size = size_class(box.x2 - box.x1, typical_width) * 8 +
                              size_class(box.y2 - box.y1, typical_height);
        items[i] = {size << 2 * kRankBits | distance[i - first], uint32_t(i)};
      }
    }
    sort_by_key(items, count);
    for (Index slot = 0; slot < count; ++slot) shape_in_[slot] = items[slot].index;
  }

  static T distance_from_zero(const Box<T>& box) {
    return max(box.x1, -box.x1) + max(box.y1, -box.y1);
  }

  uint32_t *shape_in_, *found_, *parents_;
  Level levels_[32];
  int depth_ = 0;
};

}  // namespace facedet::FACEDET_ISA
