#pragma once

// Prefetching and streaming stores for tiled programs.

#include "kernels/cpu/map/tiling.hpp"

namespace tenon::detail::cpu {

/// A result this large would have left the caches before its next use.
inline constexpr std::int64_t least_streamed_bytes = 32 << 20;

/// Shares the cache lines of the next tile among the steps of this one. Otherwise memory would idle while steps
/// compute, since the processor's own prefetching runs only a few lines ahead. Operands before `first_operand` are in
/// cache; if there are none, large results are streamed.
std::shared_ptr<const TileCode> with_prefetches(std::shared_ptr<const TileCode> code, const LoopNest& nest,
                                                const Tiling& tiling, std::size_t first_operand);

}  // namespace tenon::detail::cpu
