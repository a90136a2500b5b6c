// Shares a kernel's work among threads. Which thread does a part is left to chance, so no result
// may depend on it, nor on how neighbouring parts are joined into ranges.
#pragma once

#include "problems.h"

namespace facedet {

// The threads to use for a job of about this many cycles. It depends on nothing else.
int threads_worth(int threads, double cycles);

using RangeFunction = void (*)(const void* body, Index begin, Index end);
void run_parts(int threads, Index count, Index parts, RangeFunction run, const void* body);

// Calls body(begin, end) on ranges that cover [0, count), at most `parts` of them. More parts than
// threads let a fast thread take over from a late or slow one.
template <class Body>
void parallel_for(int threads, Index count, Index parts, const Body& body) {
  const auto run = [](const void* erased, Index begin, Index end) {
    (*static_cast<const Body*>(erased))(begin, end);
  };
  run_parts(threads, count, parts, run, &body);
}

// For a body that has work to repeat for each range.
template <class Body>
void parallel_for(int threads, Index count, const Body& body) {
  parallel_for(threads, count, threads, body);
}

// Calls body(task) for each of [0, count).
template <class Body>
void parallel_tasks(int threads, Index count, const Body& body) {
  parallel_for(threads, count, count, [&](Index begin, Index end) {
    for (Index task = begin; task < end; ++task) body(task);
  });
}

}  // namespace facedet
