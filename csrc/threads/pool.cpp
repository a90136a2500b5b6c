#include "threads/pool.h"

#include <pthread.h>
#include <signal.h>

#include <algorithm>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>

namespace facedet {
namespace {

using namespace std::chrono_literals;

constexpr int kMaxWorkers = 1024;
// Long enough to bridge the Python between two calls. Waking a sleeper takes tens of microseconds.
constexpr Clock::duration kSpin = 300us;

// A change that threads wait for: by spinning at first, and then asleep.
class Signal {
 public:
  template <class Ready>
  void wait(Ready ready, bool yielding) {
    const Clock::time_point deadline = Clock::now() + kSpin;
    do {
      if (yielding) std::this_thread::yield();
      if (ready()) return;
    } while (Clock::now() < deadline);
    std::unique_lock lock(mutex_);
    ++sleepers_;
    changed_.wait(lock, ready);
    --sleepers_;
  }

  void notify() {
    if (sleepers_ == 0) return;
    mutex_.lock();  // a sleeper is now either before its test, or waiting
    mutex_.unlock();
    changed_.notify_all();
  }

 private:
  std::atomic<int> sleepers_{0};
  std::mutex mutex_;
  std::condition_variable changed_;
};

class Worker;

// A seat at a job. It lives as long as the job does.
struct Offer {
  Job* job;
  int seat;
  Worker* worker;
};

class alignas(64) Worker {
 public:
  bool try_offer(const Offer& offer) {
    uintptr_t idle = 0;
    return mailbox_.compare_exchange_strong(idle, reinterpret_cast<uintptr_t>(&offer));
  }

  void wake() { offered_.notify(); }

  // Withdraws the offer, or if it was accepted, waits until the worker has left the job.
  void settle(const Offer& offer) {
    const uintptr_t open = reinterpret_cast<uintptr_t>(&offer);
    uintptr_t expected = open;
    if (mailbox_.compare_exchange_strong(expected, 0)) return;
    finished_.wait([&] { return mailbox_ != (open | kAccepted); }, /*yielding=*/false);
  }

  [[noreturn]] void serve() {
    while (true) {
      // On a busy core, yielding here makes this thread lose its turn while it holds no part.
      offered_.wait([&] { return mailbox_ != 0; }, /*yielding=*/true);
      uintptr_t open = mailbox_;
      if (open == 0 || !mailbox_.compare_exchange_strong(open, open | kAccepted)) continue;
      const Offer& offer = *reinterpret_cast<const Offer*>(open);
      offer.job->help(offer.seat);
      mailbox_ = 0;
      finished_.notify();
    }
  }

 private:
  static constexpr uintptr_t kAccepted = 1;

  std::atomic<uintptr_t> mailbox_{0};  // 0, or an offer's address, with kAccepted once it is
  Signal offered_, finished_;
};

// Never destroyed: its threads outlive the interpreter's exit.
class Pool {
 public:
  // Starts the worker if need be. Null if the system allows no more threads.
  Worker* worker(int nth) {
    if (nth < size_) return workers_[nth];
    const std::lock_guard lock(growing_);
    while (size_ <= nth && !is_refused_) start_worker();
    return nth < size_ ? workers_[nth] : nullptr;
  }

 private:
  void start_worker() {
    // Signals are for the host program's own threads.
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    try {
      auto worker = std::make_unique<Worker>();
      std::thread(&Worker::serve, worker.get()).detach();
      workers_[size_] = worker.release();
      ++size_;
    } catch (const std::exception&) {
      is_refused_ = true;
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  Worker* workers_[kMaxWorkers];
  std::atomic<int> size_{0};
  std::mutex growing_;
  bool is_refused_ = false;
};

Pool* pool = new Pool;
// A forked child has none of the threads, and may have their locks.
[[maybe_unused]] const int fork_watch = pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });

}  // namespace

CallersWork run_on_pool(Job& job) {
  // Callers on other threads may hold some workers. Together they get one for each core.
  static const int cores = std::thread::hardware_concurrency();
  const int candidates = std::min(std::max(job.threads, cores) - 1, kMaxWorkers);
  Scratch scratch;
  Offer* offers = scratch.take<Offer>(job.threads);
  int offered = 0;
  for (int nth = 0; nth < candidates && offered < job.threads - 1; ++nth) {
    Worker* worker = pool->worker(nth);
    if (!worker) break;
    offers[offered].job = &job;
    offers[offered].seat = offered + 1;
    offers[offered].worker = worker;
    if (worker->try_offer(offers[offered])) ++offered;
  }
  for (int i = 0; i < offered; ++i) offers[i].worker->wake();
  const CallersWork work = CallersWork::on(job);
  for (int i = 0; i < offered; ++i) offers[i].worker->settle(offers[i]);
  return work;
}

}  // namespace facedet
