#pragma once

// Hides the latency of bookkeeping that has left the caches.

#include <bit>
#include <cstddef>
#include <cstdint>

namespace tenon::detail {

/// The address may be any, null too.
inline void prefetch_bytes(const void* first, std::size_t count) noexcept {
  const auto address = std::bit_cast<std::uintptr_t>(first);
  for (std::size_t line = 0; line < count; line += 64) __builtin_prefetch(std::bit_cast<const void*>(address + line));
}

}  // namespace tenon::detail
