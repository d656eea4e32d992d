#pragma once

// Prefetching for tiled programs.

#include "kernels/cpu/map/tiling.hpp"

namespace tenon::detail::cpu {

/// Shares the cache lines of the next tile among the steps of this one. Otherwise memory would idle while steps
/// compute, since the processor's own prefetching runs only a few lines ahead. Operands before `first_operand` are in
/// cache.
std::shared_ptr<const TileCode> with_prefetches(std::shared_ptr<const TileCode> code, const LoopNest& nest,
                                                const Tiling& tiling, std::size_t first_operand);

}  // namespace tenon::detail::cpu
