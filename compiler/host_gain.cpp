// Eager code allocates each temporary and moves its bytes. A trace holds each older tensor and ends each piece, and for
// new sizes a fused kernel takes longer to prepare than its parts.

#include "compiler/host_gain.hpp"

#include <algorithm>

namespace tenon::detail {
namespace {

constexpr std::int64_t for_a_piece = 4;
constexpr std::int64_t to_follow_a_kernel = 4;
constexpr std::int64_t to_prepare_a_kernel = 20;
constexpr std::int64_t to_prepare_a_member_of_a_chain = 200;

/// Of writing a temporary and reading it.
std::int64_t cost_of_moving(std::size_t bytes) {
  constexpr std::size_t stays_in_cache = 1 << 20;
  return static_cast<std::int64_t>(bytes / (bytes <= stays_in_cache ? 4096 : 2048));
}

}  // namespace

HostGain::HostGain(const Piece& piece, const Executable& executable, const std::vector<bool>& has_varied)
    : gain_(static_cast<std::int64_t>(piece.size()) - for_a_piece) {
  const Graph& planned = executable.graph();
  if (!planned.is_on_host()) {
    gain_ = INT32_MAX;
    return;
  }
  const auto varies = [&](std::size_t launch) { return launch < has_varied.size() && has_varied[launch]; };
  for (std::size_t position = 0; position < planned.steps.size(); ++position) {
    const Step& step = planned.steps[position];
    gain_ -= step.kind == OpKind::Batch ? std::ssize(step.members) : 1;
    if (!executable.has_own_kernel(position) || std::ranges::none_of(step.origins, varies)) continue;
    gain_ -= to_follow_a_kernel + to_prepare_a_kernel + to_prepare_a_member_of_a_chain * std::ssize(step.members);
    if (!step.is_group() && !step.has_tables()) kept_by_session_ += to_prepare_a_kernel;
  }
  const std::vector<std::vector<int>> users = planned.users();
  for (std::size_t number = 0; number < piece.buffers().size(); ++number) {
    const Piece::Buffer& buffer = piece.buffers()[number];
    if (buffer.is_temporary) gain_ += 1 + (users[number].empty() ? cost_of_moving(buffer.bytes) : 0);
    if (!buffer.is_new()) --gain_;
  }
}

std::int64_t HostGain::of_a_call(const Piece& piece, bool sizes_recur) const noexcept {
  return gain_ + (sizes_recur ? kept_by_session_ : 0) + cost_of_moving(piece.extended_bytes());
}

std::int64_t HostGain::at_most(const Piece& piece) const {
  std::int64_t most = of_a_call(piece, false);
  for (const Piece::Buffer& buffer : piece.buffers()) most += buffer.is_temporary ? cost_of_moving(buffer.bytes) : 0;
  return most;
}

}  // namespace tenon::detail
