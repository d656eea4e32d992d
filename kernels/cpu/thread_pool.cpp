#include "kernels/cpu/thread_pool.hpp"

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <exception>
#include <gsl/util>
#include <thread>

namespace tenon::detail::cpu {
namespace {

struct Job {
  std::int64_t count;
  std::int64_t piece;
  RangeFunction function;
  const void* context;
  int helpers;
  std::atomic<std::int64_t> next{0};
  std::atomic_flag failed{};
  std::exception_ptr failure{};

  /// Pieces are claimed, not dealt out, so a helper that wakes late costs nothing.
  void work() noexcept {
    try {
      for (std::int64_t begin = next.fetch_add(piece); begin < count; begin = next.fetch_add(piece)) {
        function(context, begin, std::min(begin + piece, count));
      }
    } catch (...) {
      if (!failed.test_and_set()) failure = std::current_exception();
    }
  }
};

/// Tenon's own threads, so that the host's OpenMP runtime is left alone. They last as long as the process.
class ThreadPool {
 public:
  /// False if another thread is using the pool.
  bool run(Job& job) {
    if (busy_.test_and_set(std::memory_order_acquire)) return false;
    try {
      for (; started_ < job.helpers; ++started_) start(started_);
    } catch (const std::exception&) {  // No more threads, or no memory for one.
      job.helpers = started_;
    }
    job_ = &job;
    ++generation_;
    generation_.notify_all();
    job.work();
    job_ = nullptr;
    while (working_ > 0) std::this_thread::yield();
    busy_.clear(std::memory_order_release);
    return true;
  }

 private:
  /// A signal that the host blocks later, to wait for it, would otherwise land here. Faults and profilers' ticks are a
  /// thread's own.
  void start(int number) {
    sigset_t blocked;
    sigset_t before;
    sigfillset(&blocked);
    for (const int own : {SIGBUS, SIGFPE, SIGILL, SIGPROF, SIGSEGV, SIGSYS, SIGTRAP}) sigdelset(&blocked, own);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    const auto restore = gsl::finally([&] { pthread_sigmask(SIG_SETMASK, &before, nullptr); });
    std::thread([this, number] { serve(number); }).detach();
  }

  [[noreturn]] void serve(int number) {
    pthread_setname_np(pthread_self(), "tenon");
    for (;;) {
      const int seen = generation_;
      ++working_;
      Job* job = job_;
      if (job != nullptr && number < job->helpers) job->work();
      --working_;
      // The next job is usually close. Yielding, not spinning, leaves the core to OpenBLAS's threads meanwhile.
      const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(100);
      while (generation_ == seen && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
      generation_.wait(seen);
    }
  }

  std::atomic_flag busy_;
  std::atomic<Job*> job_ = nullptr;
  std::atomic<int> generation_ = 0;
  std::atomic<int> working_ = 0;
  int started_ = 0;
};

ThreadPool& pool() {
  static ThreadPool* const instance = [] {
    // A forked child has none of the threads, and starts afresh.
    pthread_atfork(nullptr, nullptr, [] { new (&pool()) ThreadPool; });
    return new ThreadPool;
  }();
  return *instance;
}

std::atomic<int> chosen_threads = 0;

}  // namespace

int available_cores() noexcept {
  static const int cores = [] {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  }();
  return cores;
}

int thread_count() noexcept {
  const int chosen = chosen_threads;
  return chosen > 0 ? chosen : available_cores();
}

void set_thread_count(int count) noexcept { chosen_threads = count; }

void run_in_parallel(std::int64_t count, std::int64_t grain, RangeFunction function, const void* context) {
  const std::int64_t threads = std::min<std::int64_t>(thread_count(), count / grain);
  if (threads > 1) {
    Job job{count, std::max(grain, count / (4 * threads)), function, context, static_cast<int>(threads - 1)};
    if (pool().run(job)) {
      if (job.failure) std::rethrow_exception(job.failure);
      return;
    }
  }
  function(context, 0, count);
}

}  // namespace tenon::detail::cpu
