#pragma once

// Fetches the rows of a table ahead, since the processor cannot foresee which comes next.

#include <algorithm>
#include <bit>
#include <cstdint>

namespace tenon::detail::cpu {

/// In bytes.
inline constexpr std::int64_t least_uncached_table = 256 << 10;

/// The start of row number `index`, which may be any number. Its `step` and length are in bytes.
static inline void prefetch_row(std::int64_t table, std::int64_t index, std::int64_t step, std::int64_t bytes) {
  constexpr std::int64_t until_the_processor_follows = 1024;
  const std::uint64_t first = table + static_cast<std::uint64_t>(index) * step;
  for (std::int64_t at = 0; at < std::min(bytes, until_the_processor_follows); at += 64)
    __builtin_prefetch(std::bit_cast<const void*>(first + at));
  asm volatile("");  // GCC drops calls of a function that only prefetches.
}

}  // namespace tenon::detail::cpu
