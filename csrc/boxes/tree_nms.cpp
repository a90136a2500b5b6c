// Greedy suppression within one class, where each kept box takes those it overlaps out of a tree.
#include "boxes/candidates.h"
#include "boxes/rotated.h"
#include "boxes/tree.h"

namespace facedet::FACEDET_ISA {
namespace {

constexpr Index kShapesInCache = 8192;

// `confirm(shape, found, tree)` keeps in `found` only the slots that the shape suppresses.
template <class Given, class Key, class T, class Confirm>
Index visit_in_order(const Candidates<Given, Key>& candidates, const Bounded<T>* shapes,
                     T threshold, Confirm confirm, int64_t* kept) {
  const NmsProblem<Given>& problem = candidates.problem;
  const Index count = candidates.count;
  Scratch scratch;
  Tree<T> tree(scratch, shapes, count);
  Keyed<Key>* order = scratch.take<Keyed<Key>>(count);
  for (Index slot = 0; slot < count; ++slot) {
    const uint32_t shape = tree.shape_in(slot);
    order[shape] = {candidates.keys[shape], uint32_t(slot)};
  }
  sort_by_key(order, count);

  Index kept_count = 0;
  for (Index next = 0; next < count && kept_count < problem.max_output; ++next) {
    const uint32_t slot = order[next].index, ahead = order[min(next + 8, count - 1)].index;
    if (count > kShapesInCache && tree.holds(ahead)) {
      tree.prefetch_around(ahead);
      __builtin_prefetch(shapes + tree.shape_in(ahead));
    }
    if (!tree.holds(slot)) continue;
    tree.remove(slot);
    const uint32_t shape = tree.shape_in(slot), leader = candidates.indices[shape];
    kept[kept_count++] = leader;
    auto found = tree.search(shapes[shape], problem.metric, threshold);
    confirm(shape, found, tree);
    for (Index i = 0; i < found.count; ++i) tree.remove(found.slots[i]);
    if (!problem.leaders) continue;
    problem.leaders[leader] = leader;
    for (Index i = 0; i < found.count; ++i) {
      problem.leaders[candidates.indices[tree.shape_in(found.slots[i])]] = leader;
    }
  }
  return kept_count;
}

template <class T, class Key>
Index suppress_upright(const Candidates<T, Key>& candidates, int64_t* kept) {
  Scratch scratch;
  Bounded<T>* shapes = scratch.take<Bounded<T>>(candidates.count);
  for (Index i = 0; i < candidates.count; ++i) {
    const Box<T>& box = candidates.box(candidates.indices[i]);
    shapes[i] = {box, area(box)};
  }
  // No overlap exceeds 1, but a bound on one can.
  const double given = candidates.problem.iou_threshold;
  const T threshold = given < 1 ? round_down<T>(given) : kInfinity<T>;
  return visit_in_order(candidates, shapes, threshold, [](auto&&...) {}, kept);
}

// Whether floats hold its area, and bounds that are not much wider than those of doubles.
bool suits_floats(const Rotated<double>& box) {
  const double reach = box.half_width + box.half_height;
  const double distance = max(max(box.x, -box.x), max(box.y, -box.y));
  return !(box.area > 0) || (box.area > 1e-20 && reach < 1e15 && distance < 1e6 * reach);
}

// The tree holds bounds of type T.
template <class T, class Key>
Index suppress_prepared(const Candidates<double, Key>& candidates, const Rotated<double>* boxes,
                        int64_t* kept) {
  const NmsProblem<double>& problem = candidates.problem;
  Scratch scratch;
  Bounded<T>* shapes = scratch.take<Bounded<T>>(candidates.count);
  for (Index i = 0; i < candidates.count; ++i) {
    const Box<double> box = bounds_of<T>(boxes[i]);
    shapes[i] = {{T(box.x1), T(box.y1), T(box.x2), T(box.y2)}, T(boxes[i].area)};
  }
  const auto confirm = [&](uint32_t shape, auto& found, const Tree<T>& tree) {
    if (found.count == 0) return;
    const Rotated<double>& box = boxes[shape];
    RotatedLanes keeper{splat(box.x),           splat(box.y),   splat(box.half_width),
                        splat(box.half_height), splat(box.cos), splat(box.sin),
                        splat(box.area),        Doubles{}};
    Index confirmed = 0;
    for (Index i = 0; i < found.count; i += kPairs) {
      RotatedLanes others = gather_rotated([&](int lane) {
        return boxes + tree.shape_in(found.slots[min(i + lane, found.count - 1)]);
      });
      uint32_t hits = greater_bits<double>(rotated_overlap(keeper, others, problem.metric),
                                           splat(problem.iou_threshold));
      for (hits &= (1u << lanes_before<double>(found.count, i)) - 1; hits; hits &= hits - 1) {
        found.slots[confirmed++] = found.slots[i + __builtin_ctz(hits)];
      }
    }
    found.count = confirmed;
  };
  constexpr double kRoomForRounding = 0.9999;
  const T threshold =
      problem.iou_threshold < 1 ? problem.iou_threshold * kRoomForRounding : kInfinity<T>;
  return visit_in_order(candidates, shapes, threshold, confirm, kept);
}

template <class Key>
Index suppress_rotated(const Candidates<double, Key>& candidates, int64_t* kept) {
  const NmsProblem<double>& problem = candidates.problem;
  const Index count = candidates.count;
  Scratch scratch;
  Rotated<double>* boxes = scratch.take<Rotated<double>>(round_up(count, kPairs));
  for (Index i = 0; i < count; i += kPairs) {
    store_rotated(boxes + i, load_rotated([&](int lane) {
                    return problem.boxes +
                           candidates.indices[min(i + lane, count - 1)] * problem.box_stride;
                  }));
  }
  bool all_suit = true;
  for (Index i = 0; i < count; ++i) all_suit &= suits_floats(boxes[i]);
  // With floats, a node has twice the children.
  return all_suit ? suppress_prepared<float>(candidates, boxes, kept)
                  : suppress_prepared<double>(candidates, boxes, kept);
}

}  // namespace

template <class T, class Key>
Index suppress_with_tree(const Candidates<T, Key>& candidates, int64_t* kept) {
  if (candidates.count == 0) return 0;
  if constexpr (std::is_same_v<T, double>) {
    if (candidates.problem.rotated) return suppress_rotated(candidates, kept);
  }
  return suppress_upright(candidates, kept);
}

template Index suppress_with_tree(const Candidates<float, uint32_t>&, int64_t*);
template Index suppress_with_tree(const Candidates<float, uint64_t>&, int64_t*);
template Index suppress_with_tree(const Candidates<double, uint32_t>&, int64_t*);
template Index suppress_with_tree(const Candidates<double, uint64_t>&, int64_t*);

}  // namespace facedet::FACEDET_ISA
