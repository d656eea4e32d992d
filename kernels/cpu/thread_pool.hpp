#pragma once

#include <algorithm>
#include <cstdint>

namespace tenon::detail::cpu {

/// The cores that this process may run on.
int available_cores() noexcept;
int thread_count() noexcept;
void set_thread_count(int count) noexcept;

using RangeFunction = void (*)(const void* context, std::int64_t begin, std::int64_t end);
void run_in_parallel(std::int64_t count, std::int64_t grain, RangeFunction function, const void* context);

/// Calls `body(begin, end)` over [0, count), on several threads if items of `cost` simple operations each repay
/// waking them. The first exception is passed on.
template <class Body>
void parallel_for(std::int64_t count, std::int64_t cost, const Body& body) {
  constexpr std::int64_t worthwhile = 1 << 16;
  if (count < 2 || count * cost < 2 * worthwhile) return body(0, count);
  run_in_parallel(
      count, std::max<std::int64_t>(worthwhile / cost, 1),
      [](const void* context, std::int64_t begin, std::int64_t end) {
        (*static_cast<const Body*>(context))(begin, end);
      },
      &body);
}

}  // namespace tenon::detail::cpu
