// torch's OpenMP threads spin for milliseconds after each of its ops, on the cores that our pool
// would need. So while they spin, jobs go to them. We link to no OpenMP of our own.
#pragma once

#include <time.h>

#include <optional>

#include "threads/job.h"

namespace facedet {

// The team of the thread that owns this object.
class OpenMpTeam {
 public:
  // Finds a member to watch, if the process has loaded OpenMP and a job this wide would suit it.
  void meet(int threads, Clock::time_point now);

  // Whether the team suits a job this wide, and is on its cores at this moment.
  bool is_ready_for(int threads, Clock::time_point now);

  // Waits for the whole team, even for a member that finds nothing left to do.
  CallersWork run(Job& job) const;

 private:
  bool suits(int threads) const;
  template <class Body>
  void run_region(Body body) const;

  // What GCC compiles `omp parallel` to. LLVM's and Intel's runtimes offer it too.
  void (*parallel_)(void (*body)(void*), void* data, unsigned threads, unsigned flags) = nullptr;
  int (*size_)() = nullptr;
  int (*member_number_)() = nullptr;

  std::optional<clockid_t> member_clock_;  // of its CPU time, which moves only while it runs
  Clock::time_point next_look_;
  bool is_spinning_ = false;
};

}  // namespace facedet
