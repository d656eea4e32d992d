#pragma once

// Starts to load a cache line. Any address will do. See half.hpp for why all is static.

namespace tenon::detail::cpu {

/// Into the second level of cache.
static inline void prefetch(const void* address) { __builtin_prefetch(address, 0, 2); }

/// Also takes the line from the cores that have read it, which a store would wait for.
static inline void prefetch_to_write(const void* address) {
#if defined(__x86_64__)
  // The builtin is a plain read unless the target names this instruction, which processors without it ignore.
  asm volatile("prefetchw %0" : : "m"(*static_cast<const char*>(address)));
#else
  __builtin_prefetch(address, 1, 2);
#endif
}

}  // namespace tenon::detail::cpu
