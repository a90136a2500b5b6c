// Exact greedy NMS: filter by score, split by class, suppress.
#include "boxes/suppress.h"
#include "kernel_table.h"

namespace facedet::FACEDET_ISA {
namespace {

template <class T, class Key>
Index suppress_by_class(const Candidates<T, Key>& all, int64_t* kept) {
  const NmsProblem<T>& problem = all.problem;
  const Index count = all.count;
  Scratch scratch;
  Keyed<uint64_t>* by_class = scratch.take<Keyed<uint64_t>>(count);
  for (Index i = 0; i < count; ++i)
    by_class[i] = {uint64_t(problem.classes[all.indices[i]]), uint32_t(i)};
  sort_by_key(by_class, count);

  Key* keys = scratch.take<Key>(count);
  uint32_t* indices = scratch.take<uint32_t>(count);
  Flags survives(scratch, problem.count);
  for (Index next = 0; next < count;) {
    Index members = 0;
    for (const uint64_t label = by_class[next].key; next < count && by_class[next].key == label;
         ++next) {
      keys[members] = all.keys[by_class[next].index];
      indices[members++] = all.indices[by_class[next].index];
    }
    const Index found = suppress(Candidates<T, Key>{problem, keys, indices, members}, kept);
    for (Index i = 0; i < found; ++i) survives.set(kept[i]);
  }

  Keyed<Key>* order = scratch.take<Keyed<Key>>(count);
  Index survivors = 0;
  for (Index i = 0; i < count; ++i) {
    order[survivors] = {all.keys[i], all.indices[i]};
    survivors += survives[all.indices[i]];
  }
  return write_in_order(order, survivors, problem.max_output, kept);
}

template <class Score, class T>
Index nms_with_scores(const NmsProblem<T>& problem, int64_t* kept) {
  using Key = std::make_unsigned_t<SameSizeInt<Score>>;
  const Score* scores = static_cast<const Score*>(problem.scores);
  const Index total = problem.count, stride = problem.score_stride;
  Scratch scratch;
  Key* keys = scratch.take<Key>(total);
  uint32_t* indices = scratch.take<uint32_t>(total);
  Index count = 0;
  if (stride == 1 && !problem.filter_scores) {  // this loop vectorises
    for (; count < total; ++count) {
      keys[count] = visiting_key<Key>(scores[count]);
      indices[count] = count;
    }
  } else {
    for (Index i = 0; i < total; ++i) {
      keys[count] = visiting_key<Key>(scores[i * stride]);
      indices[count] = i;
      count += !problem.filter_scores | (scores[i * stride] > problem.score_threshold);
    }
  }
  const Candidates<T, Key> candidates{problem, keys, indices, count};
  return problem.classes ? suppress_by_class(candidates, kept) : suppress(candidates, kept);
}

}  // namespace

template <class T>
Index nms(const NmsProblem<T>& problem, int64_t* kept) {
  if (problem.max_output == 0) return 0;
  return problem.scores_are_double ? nms_with_scores<double>(problem, kept)
                                   : nms_with_scores<float>(problem, kept);
}

template Index nms(const NmsProblem<float>&, int64_t*);
template Index nms(const NmsProblem<double>&, int64_t*);

}  // namespace facedet::FACEDET_ISA
