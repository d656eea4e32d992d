#pragma once

// Runs independent kernels at once, where each alone would leave threads idle.

#include "kernels/cpu/kernels.hpp"
#include "kernels/cpu/thread_pool.hpp"

#include <span>

namespace tenon::detail::cpu {

/// Longer kernels share their own work well enough, and seldom have an equal for each thread. A layer's two gradients
/// do fill two threads.
inline std::int64_t most_operations_side_by_side() noexcept { return thread_count() == 2 ? 1 << 23 : 1 << 20; }
/// What starting and joining the threads costs, with the cache lines that then change cores.
inline constexpr std::int64_t operations_of_a_barrier = 1 << 15;

struct BoundKernel {
  const Kernel* kernel;
  const Word* arguments;
  void* workspace;
};

/// None may write what another reads or writes. The results are those of running them in turn.
void run_side_by_side(std::span<BoundKernel> calls);

}  // namespace tenon::detail::cpu
