// Chooses who runs a job: our pool, torch's threads, or where sharing loses, the caller alone.
#include <algorithm>

#include "threads.h"
#include "threads/openmp.h"
#include "threads/pool.h"

namespace facedet {
namespace {

using namespace std::chrono_literals;

// Handing a share to a spinning thread takes about a microsecond, and waking one takes several.
constexpr double kCyclesPerThread = 15000;

// Counts the time that sharing has saved its caller. Sharing loses when a thread that the caller
// must wait for is descheduled. The caller then goes without it for many times that loss.
class Backoff {
 public:
  bool allows_sharing(Clock::time_point now) const { return now >= resume_at_; }

  void record(const Job& job, const CallersWork& work, Clock::time_point start) {
    if (work.parts == 0) return;  // the caller itself was descheduled
    const Clock::time_point end = Clock::now();
    const Clock::duration alone = work.time * job.parts / work.parts;
    saved_ = std::min(saved_ + alone - (end - start), kMostCredit);
    if (saved_ >= -kTolerableLoss) return;
    resume_at_ = end + std::min(-saved_ * kPausePerLoss, kLongestPause);
    saved_ = {};
  }

 private:
  // The credit outlasts one lost time slice, which happens on an idle machine too.
  static constexpr Clock::duration kMostCredit = 10ms, kTolerableLoss = 500us;
  static constexpr Clock::duration kLongestPause = 500ms;
  static constexpr int kPausePerLoss = 16;

  Clock::duration saved_{};
  Clock::time_point resume_at_;
};

class Caller {
 public:
  void run(Job& job) {
    const Clock::time_point start = Clock::now();
    if (team_backoff_.allows_sharing(start) && team_.is_ready_for(job.threads, start)) {
      return team_backoff_.record(job, team_.run(job), start);
    }
    if (!pool_backoff_.allows_sharing(start)) return job.run_alone();
    const CallersWork work = run_on_pool(job);
    pool_backoff_.record(job, work, start);
    // If no worker comes, something else has the cores, and it may be torch.
    unhelped_ = work.parts == job.parts ? unhelped_ + work.time : Clock::duration{};
    if (unhelped_ > kSuspiciousAbsence) {
      team_.meet(job.threads, start);
      unhelped_ = {};
    }
  }

 private:
  static constexpr Clock::duration kSuspiciousAbsence = 1ms;

  OpenMpTeam team_;
  Backoff team_backoff_, pool_backoff_;
  Clock::duration unhelped_{};
};

}  // namespace

int threads_worth(int threads, double cycles) {
  return std::clamp<double>(cycles / kCyclesPerThread, 1, std::max(threads, 1));
}

void run_parts(int threads, Index count, Index parts, RangeFunction run, const void* body) {
  if (count <= 0) return;
  parts = std::min(parts, count);
  if (threads <= 1 || parts <= 1) return run(body, 0, count);
  static thread_local Caller caller;
  Scratch scratch;
  Job job(scratch, std::min<Index>(threads, parts), count, parts, run, body);
  caller.run(job);
  job.rethrow_failure();
}

}  // namespace facedet
