#pragma once

// Keeps OpenBLAS's threads from harming the host program. Its pthread build hangs in a `fork` that comes during a call.
// Its OpenMP build follows and changes the host's OpenMP settings, and hangs in a forked child. So that one is called
// for one thread at a time, from Tenon's own threads.

#include <tenon/detail/ref.hpp>

namespace tenon::detail::cpu {

int blas_thread_count() noexcept;
void set_blas_thread_count(int count);
/// How many calls one product should be divided into: 1 if OpenBLAS does that itself.
int blas_callers() noexcept;

/// Stands around each call into OpenBLAS. A `fork` waits for its end.
class BlasCall : Scope {
 public:
  BlasCall() noexcept;
  ~BlasCall();

 private:
  int host_openmp_threads_ = 0;
};

}  // namespace tenon::detail::cpu
