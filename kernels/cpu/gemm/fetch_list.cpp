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
  if (room_ == 0) return;
  if (step == bytes) bytes *= std::exchange(runs, 1);
  const std::int64_t slack = runs == 1 || step % line_bytes == 0 ? address % line_bytes : line_bytes - 1;
  const std::int64_t across = (slack + bytes + line_bytes - 1) / line_bytes;
  // A product takes long runs of lines faster than short ones.
  if (across >= std::min<std::int64_t>(runs, 16)) {
    for (std::int64_t run = 0; run < runs && room_ > 0; ++run) append(address + run * step, line_bytes, across);
  } else {
    for (std::int64_t line = 0; line < across; ++line) append(address + line * line_bytes, step, runs);
  }
}

void FetchList::append(std::int64_t address, std::int64_t step, std::int64_t count) noexcept {
  count = std::min(count, room_);
  if (count <= 0) return;
  *upcoming_.end++ = {std::bit_cast<const char*>(address), step, count};
  room_ = upcoming_.end == runs_.data() + runs_.size() ? 0 : room_ - count;
}

}  // namespace tenon::detail::cpu
