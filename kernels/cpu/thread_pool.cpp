// The worker threads of the CPU's kernels.

#include "kernels/cpu/thread_pool.hpp"

#include <pthread.h>
#include <sched.h>

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <exception>
#include <gsl/util>
#include <thread>

namespace tenon::detail::cpu {
namespace {

constinit thread_local bool is_in_job = false;

/// Each thread starts on the same share of every job, which its cache may still hold from the last. Then it takes
/// pieces of the others' shares, so a thread that is slow or wakes late costs little.
class Job {
 public:
  Job(int threads, std::int64_t count, RangeFunction function, const void* context)
      : threads_(threads),
        shares_(std::min(threads, most_shares)),
        count_(count),
        piece_(std::max<std::int64_t>(count / (pieces_each * threads), 1)),
        function_(function),
        context_(context) {
    for (int share = 0; share < shares_; ++share) cursors_[share].next = start_of(share);
  }

  int threads() const noexcept { return threads_; }

  void work(int thread) noexcept {
    is_in_job = true;
    try {
      for (int turn = 0; turn < shares_; ++turn) finish_share((thread + turn) % shares_);
    } catch (...) {
      if (!failed_.test_and_set()) failure_ = std::current_exception();
    }
    is_in_job = false;
  }

  void pass_on_failure() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  static constexpr int most_shares = 64;
  static constexpr std::int64_t pieces_each = 8;

  struct alignas(64) Cursor {
    std::int64_t next;
  };

  std::int64_t start_of(int share) const noexcept { return count_ * share / shares_; }

  void finish_share(int share) {
    const std::atomic_ref next(cursors_[share].next);
    const std::int64_t end = start_of(share + 1);
    // Looking first leaves the line of a finished share in every cache.
    while (next.load(std::memory_order_relaxed) < end) {
      const std::int64_t begin = next.fetch_add(piece_, std::memory_order_relaxed);
      if (begin < end) function_(context_, begin, std::min(begin + piece_, end));
    }
  }

  int threads_;
  int shares_;
  std::int64_t count_;
  std::int64_t piece_;
  RangeFunction function_;
  const void* context_;
  std::atomic_flag failed_;
  std::exception_ptr failure_;
  std::array<Cursor, most_shares> cursors_;
};

/// Spins for about a microsecond at most, then offers the core to other threads. Whether `is_ready` became true.
template <class Ready>
bool wait_a_moment(const Ready& is_ready) {
  for (int spin = 0; spin < 32; ++spin) {
    if (is_ready()) return true;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }
  std::this_thread::yield();
  return false;
}

/// Tenon's own threads, so that the host's OpenMP runtime is left alone. They last as long as the process.
class ThreadPool {
 public:
  /// False if another thread is using the pool.
  bool run(Job& job) {
    if (busy_.test_and_set(std::memory_order_acquire)) return false;
    try {
      for (; started_ + 1 < job.threads(); ++started_) start(started_ + 1);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the threads that exist take every share.
    }
    job_ = &job;
    for (int tier = 0; tier <= tier_of(job.threads() - 1); ++tier) {
      ++generations_[tier];
      generations_[tier].notify_all();
    }
    job.work(0);
    job_ = nullptr;
    while (!wait_a_moment([&] { return working_ == 0; })) {
    }
    busy_.clear(std::memory_order_release);
    return true;
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds shortest_spin{2};
  static constexpr std::chrono::milliseconds longest_spin{10};

  /// Jobs for a few threads let all others sleep.
  static int tier_of(int thread) noexcept { return thread < few_threads ? 0 : 1; }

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
    const std::atomic<int>& generation = generations_[tier_of(number)];
    for (auto woken = Clock::now();;) {
      const int seen = generation;
      ++working_;
      Job* job = job_;
      if (job != nullptr && number < job->threads()) job->work(number);
      --working_;
      // The next job is usually no further than the tracing of a step, which is longer for a longer step. Waking takes
      // longer than many jobs do.
      const auto now = Clock::now();
      const auto deadline = now + std::clamp<Clock::duration>((now - woken) / 2, shortest_spin, longest_spin);
      while (!wait_a_moment([&] { return generation != seen; }) && Clock::now() < deadline) {
      }
      if (generation != seen) continue;
      generation.wait(seen);
      woken = Clock::now();
    }
  }

  std::atomic_flag busy_;
  int started_ = 0;
  alignas(64) std::atomic<Job*> job_ = nullptr;
  std::array<std::atomic<int>, 2> generations_{};
  alignas(64) std::atomic<int> working_ = 0;
};

ThreadPool& pool() {
  static_assert(std::is_trivially_destructible_v<ThreadPool>, "its threads outlive static destructors");
  static constinit ThreadPool instance;
  // A forked child has none of the threads, and starts afresh.
  [[maybe_unused]] static const int resets = pthread_atfork(nullptr, nullptr, [] { new (&instance) ThreadPool; });
  return instance;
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

int threads_free() noexcept { return is_in_job ? 1 : thread_count(); }

void set_thread_count(int count) noexcept { chosen_threads = count; }

void run_in_parallel(std::int64_t threads, std::int64_t count, RangeFunction function, const void* context) {
  Job job(static_cast<int>(threads), count, function, context);
  if (!pool().run(job)) return function(context, 0, count);
  job.pass_on_failure();
}

}  // namespace tenon::detail::cpu
