#pragma once

// Starts to load a cache line, for which any address will do, and waits for streamed ones. See half.hpp for why all is
// static.

namespace tenon::detail::cpu {

/// Into the second level of cache.
static inline void prefetch(const void* address) { __builtin_prefetch(address, 0, 2); }

/// Into the first level too, for a loop that only reads, and has no time to wait for the second.
static inline void prefetch_near(const void* address) { __builtin_prefetch(address, 0, 3); }

/// Also takes the line from the cores that have read it, which a store would wait for.
static inline void prefetch_to_write(const void* address) {
#if defined(__x86_64__)
  // The builtin is a plain read unless the target names this instruction, which processors without it ignore.
  asm volatile("prefetchw %0" : : "m"(*static_cast<const char*>(address)));
#else
  __builtin_prefetch(address, 1, 2);
#endif
}

/// Until then, another thread may see later writes before streamed ones.
static inline void finish_streaming() {
#if defined(__x86_64__)
  asm volatile("sfence" : : : "memory");
#endif
}

}  // namespace tenon::detail::cpu
