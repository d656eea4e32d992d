// Tells OpenBLAS's builds apart, and holds a fork back until their calls have ended.

#include "kernels/cpu/gemm/blas_threads.hpp"

#include "kernels/cpu/thread_pool.hpp"

#include <cblas.h>
#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace tenon::detail::cpu {
namespace {

constinit std::atomic<int> blas_calls = 0;
constinit std::atomic<int> waiting_forks = 0;
constinit std::atomic<int> chosen_blas_callers = 0;

void wait_for_zero(const std::atomic<int>& count) {
  while (count != 0) std::this_thread::sleep_for(std::chrono::microseconds(100));
}

// Handlers run newest first, so this one comes before OpenBLAS's, which stops its threads.
[[maybe_unused]] const int forks_wait_for_blas = pthread_atfork(
    [] {
      ++waiting_forks;
      wait_for_zero(blas_calls);
    },
    [] { --waiting_forks; }, [] { waiting_forks = blas_calls = 0; });

/// The runtime that OpenBLAS has brought along; null functions unless it is built on OpenMP.
struct OpenMp {
  static const OpenMp& get() {
    static const OpenMp runtime =
        openblas_get_parallel() != OPENBLAS_OPENMP
            ? OpenMp{}
            : OpenMp{reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "omp_get_max_threads")),
                     reinterpret_cast<void (*)(int)>(dlsym(RTLD_DEFAULT, "omp_set_num_threads"))};
    return runtime;
  }
  static bool is_used() { return get().threads != nullptr && get().set_threads != nullptr; }

  int (*threads)() = nullptr;
  void (*set_threads)(int) = nullptr;
};

}  // namespace

int blas_thread_count() noexcept {
  const int chosen = chosen_blas_callers;
  if (!OpenMp::is_used()) return openblas_get_num_threads();
  return chosen > 0 ? chosen : thread_count();
}

void set_blas_thread_count(int count) {
  chosen_blas_callers = count;
  const BlasCall call;
  if (!OpenMp::is_used()) openblas_set_num_threads(count);
}

int blas_callers() noexcept { return OpenMp::is_used() ? blas_thread_count() : 1; }

BlasCall::BlasCall() noexcept {
  for (++blas_calls; waiting_forks != 0; ++blas_calls) {
    --blas_calls;
    wait_for_zero(waiting_forks);
  }
  if (!OpenMp::is_used()) return;
  // The setting belongs to the calling thread, so no other sees it change.
  host_openmp_threads_ = OpenMp::get().threads();
  OpenMp::get().set_threads(1);
}

BlasCall::~BlasCall() {
  if (host_openmp_threads_ > 0) OpenMp::get().set_threads(host_openmp_threads_);
  --blas_calls;
}

}  // namespace tenon::detail::cpu
