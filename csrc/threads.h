// Runs ranges of work on OpenMP's threads, which torch shares.
#pragma once

#include "problems.h"

namespace facedet {

void run_ranges(int threads, Index count, void (*run)(const void*, Index, Index), const void* body);

// Calls body(begin, end) on one contiguous part of [0, count) for each thread.
template <class Body>
void parallel_for(int threads, Index count, const Body& body) {
  const auto run = [](const void* erased, Index begin, Index end) {
    (*static_cast<const Body*>(erased))(begin, end);
  };
  run_ranges(threads, count, run, &body);
}

// The threads to use for a job of about this many cycles: waking them costs a few microseconds.
int threads_worth(int threads, double cycles);

}  // namespace facedet
