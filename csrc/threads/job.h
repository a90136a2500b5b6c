// One parallel loop, whose parts any thread may claim.
#pragma once

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <exception>
#include <new>

#include "scratch.h"
#include "threads.h"

namespace facedet {

using Clock = std::chrono::steady_clock;

class Job {
 public:
  Job(Scratch& scratch, int threads, Index count, Index parts, RangeFunction run, const void* body)
      : threads(threads),
        parts(parts),
        count_(count),
        run_(run),
        body_(body),
        shares_(scratch.take<Share>(threads)) {
    for (int seat = 0; seat < threads; ++seat) {
      new (shares_ + seat) Share{parts * seat / threads, parts * (seat + 1) / threads};
    }
    std::fegetenv(&float_modes_);
  }

  // Does this seat's own share, which is likely to be in its cache from the last job, and then
  // whatever nobody has claimed. Seat 0 is the caller's. Returns how many parts it did.
  Index work(int seat) noexcept {
    Index done = 0;
    for (int i = 0; i < threads; ++i) {
      Share& share = shares_[(seat + i) % threads];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const Index part = share.next.fetch_add(1, std::memory_order_relaxed);
        if (part >= share.end) break;
        run_part(part);
        ++done;
      }
    }
    return done;
  }

  // As `work`, on another thread than the caller's: it must flush subnormals only if that does.
  void help(int seat) noexcept {
    std::fenv_t own_modes;
    std::fegetenv(&own_modes);
    std::fesetenv(&float_modes_);
    work(seat);
    std::fesetenv(&own_modes);
  }

  void run_alone() const { run_(body_, 0, count_); }

  void rethrow_failure() const {
    if (failure_) std::rethrow_exception(failure_);
  }

  const int threads;
  const Index parts;

 private:
  struct alignas(64) Share {
    std::atomic<Index> next;
    Index end;
  };

  void run_part(Index part) noexcept {
    const auto start_of = [&](Index nth) {
      return nth * (count_ / parts) + std::min(nth, count_ % parts);
    };
    try {
      run_(body_, start_of(part), start_of(part + 1));
    } catch (...) {
      if (!failed_.exchange(true)) failure_ = std::current_exception();
    }
  }

  Index count_;
  RangeFunction run_;
  const void* body_;
  Share* shares_;
  std::fenv_t float_modes_;
  std::atomic<bool> failed_{false};
  std::exception_ptr failure_;
};

// What the caller did of a job, and how long that took.
struct CallersWork {
  static CallersWork on(Job& job) {
    const Clock::time_point start = Clock::now();
    const Index parts = job.work(0);
    return {parts, Clock::now() - start};
  }

  Index parts;
  Clock::duration time;
};

}  // namespace facedet
