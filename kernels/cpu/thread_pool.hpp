#pragma once

// Parallel loops on the CPU.

#include <algorithm>
#include <cstdint>

namespace tenon::detail::cpu {

/// Work for at most so many threads keeps no other core busy.
inline constexpr int few_threads = 4;

/// The cores that this process may run on.
int available_cores() noexcept;
int thread_count() noexcept;
void set_thread_count(int count) noexcept;

/// `thread_count`, or 1 inside work that is shared already.
int threads_free() noexcept;

/// How many threads so many simple operations repay.
inline std::int64_t threads_for(std::int64_t operations) noexcept {
  constexpr std::int64_t worthwhile = 1 << 16;
  return operations < 2 * worthwhile ? 1 : std::min<std::int64_t>(threads_free(), operations / worthwhile);
}

using RangeFunction = void (*)(const void* context, std::int64_t begin, std::int64_t end);
void run_in_parallel(std::int64_t threads, std::int64_t count, RangeFunction function, const void* context);

/// Calls `body(begin, end)` over [0, count), on at most so many threads. The first exception is passed on.
template <class Body>
void share_among(std::int64_t threads, std::int64_t count, const Body& body) {
  if (threads < 2 || count < 2) return body(0, count);
  run_in_parallel(
      std::min(threads, count), count,
      [](const void* context, std::int64_t begin, std::int64_t end) {
        (*static_cast<const Body*>(context))(begin, end);
      },
      &body);
}

/// The item as far from the end of its thread's first share as `item` is from the start.
inline std::int64_t mirrored_in_share(std::int64_t item, std::int64_t threads, std::int64_t count) {
  const std::int64_t share = ((item + 1) * threads - 1) / count;
  return count * share / threads + count * (share + 1) / threads - 1 - item;
}

/// Shares the items among as many threads as items of `cost` simple operations each repay.
template <class Body>
void parallel_for(std::int64_t count, std::int64_t cost, const Body& body) {
  share_among(threads_for(count * cost), count, body);
}

}  // namespace tenon::detail::cpu
