#pragma once

// Compiling CUDA kernels without a GPU.

#include "kernels/cuda/recipe.hpp"

#include <functional>
#include <set>
#include <span>

namespace tenon::test {

inline constexpr detail::cuda::CardLimits h100{
    .multiprocessors = 132, .shared_bytes = 227 << 10, .has_wgmma = true, .cluster_blocks = 8};

/// The distinct kernels that the card would run for `ops`.
std::set<detail::cuda::KernelSource> kernels_of(std::span<const backend::Op> ops,
                                                const detail::cuda::CardLimits& card = h100);

/// Compiles them with NVRTC, which needs no GPU, and returns how many there were. Throws with the compiler's log.
std::size_t compile_kernels(std::span<const backend::Op> ops, int architecture);

/// Calls `action` with each number below `count`, on all cores, and throws what it throws.
void in_parallel(std::size_t count, const std::function<void(std::size_t)>& action);

}  // namespace tenon::test
