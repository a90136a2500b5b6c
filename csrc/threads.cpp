#include "threads.h"

#include <pthread.h>

#include <exception>
#include <fstream>
#include <sstream>
#include <string>

#ifdef _OPENMP
#include <omp.h>
#endif

namespace facedet {
namespace {

constexpr double kCyclesWorthSharing = 30000;

// A child may import this module only after the fork, too late for pthread_atfork to tell.
bool forked_before_import() {
  std::string status;
  std::getline(std::ifstream("/proc/self/stat"), status);
  std::istringstream fields(status.substr(status.rfind(')') + 1));
  std::string skipped;
  for (int field = 3; field < 9; ++field) fields >> skipped;
  unsigned long flags = 0;
  fields >> flags;
  constexpr unsigned long kForkedWithoutExec = 0x40;  // Linux's PF_FORKNOEXEC
  return flags & kForkedWithoutExec;
}

bool forked = forked_before_import();
[[maybe_unused]] const int fork_watch = pthread_atfork(nullptr, nullptr, [] { forked = true; });

// OpenMP's threads do not exist in a forked child.
bool threads_usable() {
#ifdef _OPENMP
  return !forked;
#else
  return false;
#endif
}

}  // namespace

int threads_worth(int threads, double cycles) {
  return cycles > kCyclesWorthSharing && threads_usable() ? threads : 1;
}

void run_ranges(int threads, Index count, void (*run)(const void*, Index, Index),
                const void* body) {
  if (count <= 0) return;
  if (threads <= 1 || count == 1 || !threads_usable()) return run(body, 0, count);
#ifdef _OPENMP
  std::exception_ptr failure;
  // Always the whole team, even for few parts: libgomp ends the threads that a region leaves out.
#pragma omp parallel num_threads(threads)
  {
    const Index team = omp_get_num_threads(), member = omp_get_thread_num();
    const Index begin = count * member / team, end = count * (member + 1) / team;
    try {
      if (begin < end) run(body, begin, end);
    } catch (...) {
#pragma omp critical
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
#endif
}

}  // namespace facedet
