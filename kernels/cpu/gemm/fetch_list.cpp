// Turns runs of memory into cache lines.

#include "kernels/cpu/gemm/fetch_list.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace tenon::detail::cpu {
namespace {

constinit thread_local Upcoming* innermost_list = nullptr;

}  // namespace

FetchList::FetchList() noexcept : outer_(std::exchange(innermost_list, &upcoming_)) { clear(); }
FetchList::~FetchList() { innermost_list = outer_; }

Upcoming* FetchList::upcoming() noexcept { return innermost_list; }

void FetchList::add(std::int64_t address, std::int64_t bytes, std::int64_t runs, std::int64_t step) noexcept {
  constexpr std::int64_t line_bytes = 64;
  if (step == bytes) bytes *= std::exchange(runs, 1);
  std::int64_t used = upcoming_.end - lines_.data();
  for (; runs > 0 && used < std::ssize(lines_); --runs, address += step) {
    const std::int64_t count =
        std::min((address % line_bytes + bytes + line_bytes - 1) / line_bytes, std::ssize(lines_) - used);
    for (std::int64_t i = 0; i < count; ++i)
      lines_[used + i] = std::bit_cast<const char*>(address / line_bytes * line_bytes + i * line_bytes);
    used += count;
  }
  upcoming_.end = lines_.data() + used;
}

}  // namespace tenon::detail::cpu
