#include "threads/openmp.h"

#include <dlfcn.h>
#include <pthread.h>
#include <time.h>

#include <fstream>
#include <sstream>
#include <string>

namespace facedet {
namespace {

using namespace std::chrono_literals;

#ifdef __linux__
// A child may import this module only after the fork, too late for pthread_atfork to tell.
bool may_have_forked() {
  std::string status;
  if (!std::getline(std::ifstream("/proc/self/stat"), status)) return false;
  std::istringstream fields(status.substr(status.rfind(')') + 1));
  std::string skipped;
  for (int field = 3; field < 9; ++field) fields >> skipped;
  unsigned long flags = 0;
  fields >> flags;
  constexpr unsigned long kForkedWithoutExec = 0x40;  // Linux's PF_FORKNOEXEC
  return flags & kForkedWithoutExec;
}

std::optional<clockid_t> own_cpu_clock() {
  clockid_t clock;
  if (pthread_getcpuclockid(pthread_self(), &clock) == 0) return clock;
  return std::nullopt;
}
#else
// Other systems tell neither, so they never use the team.
bool may_have_forked() { return true; }
std::optional<clockid_t> own_cpu_clock() { return std::nullopt; }
#endif

// OpenMP would wait for ever for its parent's threads.
bool forked = may_have_forked();
[[maybe_unused]] const int fork_watch = pthread_atfork(nullptr, nullptr, [] { forked = true; });

// A look costs two system calls, and the team spins for far longer than this.
constexpr Clock::duration kLookInterval = 100us;
// On busy cores a meeting can stall for milliseconds, and a server may start a thread a request.
constexpr Clock::duration kMeetingInterval = 1s;
std::atomic<Clock::time_point> next_meeting{};

template <class Function>
bool find_symbol(Function*& function, const char* name) {
  function = reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
  return function;
}

}  // namespace

void OpenMpTeam::meet(int threads, Clock::time_point now) {
  if (forked || member_clock_ || now < next_meeting.load()) return;
  const bool is_loaded = find_symbol(parallel_, "GOMP_parallel") &&
                         find_symbol(size_, "omp_get_max_threads") &&
                         find_symbol(member_number_, "omp_get_thread_num");
  if (!is_loaded || !suits(threads)) return;
  next_meeting = now + kMeetingInterval;
  run_region([&](int member) {
    if (member == 1) member_clock_ = own_cpu_clock();
  });
}

bool OpenMpTeam::is_ready_for(int threads, Clock::time_point now) {
  if (forked || !member_clock_) return false;
  if (now >= next_look_) {
    next_look_ = now + kLookInterval;
    timespec first, second;
    if (clock_gettime(*member_clock_, &first) || clock_gettime(*member_clock_, &second)) {
      member_clock_.reset();  // that thread has ended
      return false;
    }
    is_spinning_ = first.tv_nsec != second.tv_nsec;
  }
  return is_spinning_ && suits(threads);
}

CallersWork OpenMpTeam::run(Job& job) const {
  CallersWork work;
  run_region([&](int member) {
    if (member == 0) {
      work = CallersWork::on(job);
    } else if (member < job.threads) {
      job.help(member);
    }
  });
  return work;
}

// libgomp ends the threads that a region leaves out, so a job gets all of them or none.
bool OpenMpTeam::suits(int threads) const { return threads <= size_() && 4 * threads >= size_(); }

template <class Body>
void OpenMpTeam::run_region(Body body) const {
  auto as_member = [&] { body(member_number_()); };
  parallel_([](void* erased) { (*static_cast<decltype(as_member)*>(erased))(); }, &as_member, 0, 0);
}

}  // namespace facedet
