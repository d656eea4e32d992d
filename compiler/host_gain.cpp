// Eager code allocates each temporary and moves its bytes. A trace holds each older tensor and ends each piece. For new
// sizes, both prepare their kernels.

#include "compiler/host_gain.hpp"

#include "core/hash.hpp"

#include <algorithm>
#include <set>

namespace tenon::detail {
namespace {

constexpr std::int64_t for_a_piece = 4;
constexpr std::int64_t to_solve_for_sizes = 48;
constexpr std::int64_t of_a_repeated_launch = 5;  ///< Its op does not run at all; see `LoopMemo`.
constexpr std::int64_t to_follow_a_step = 4;
constexpr std::int64_t to_follow_a_kernel = 8;
constexpr std::int64_t to_prepare_a_kernel = 20;
constexpr std::int64_t to_prepare_a_member_of_a_chain = 100;

/// Of writing a temporary and reading it.
std::int64_t cost_of_moving(std::size_t bytes) {
  constexpr std::size_t stays_in_cache = 1 << 20;
  return static_cast<std::int64_t>(bytes / (bytes <= stays_in_cache ? 4096 : 2048));
}

/// What a call saves, whatever its plan.
std::int64_t gain_of_tracing(const Piece& piece) {
  return cost_of_moving(piece.extended_bytes()) +
         of_a_repeated_launch * static_cast<std::int64_t>(piece.repeated_launches());
}

/// Launches with one type and the same sizes share a kernel.
std::int64_t count_varying_kernels(const Piece& piece, const std::vector<bool>& has_varied) {
  std::set<std::uint64_t> kernels;
  for (std::size_t launch = 0; launch < has_varied.size(); ++launch) {
    if (!has_varied[launch]) continue;
    const std::size_t first = piece[launch].sizes_at;
    kernels.insert(
        hash_words(piece.sizes().subspan(first, piece.sizes_end(launch) - first), piece[launch].type->serial));
  }
  return std::ssize(kernels);
}

}  // namespace

HostGain::HostGain(const Piece& piece, const Executable& executable, const std::vector<bool>& has_varied)
    : gain_(static_cast<std::int64_t>(piece.size()) - for_a_piece) {
  const Graph& planned = executable.graph();
  if (!planned.is_on_host()) {
    gain_ = INT32_MAX;
    return;
  }
  if (std::ranges::count(has_varied, true) > 0) to_follow_ = to_solve_for_sizes;
  const auto varies = [&](std::size_t launch) { return launch < has_varied.size() && has_varied[launch]; };
  for (std::size_t position = 0; position < planned.steps.size(); ++position) {
    const Step& step = planned.steps[position];
    gain_ -= step.kind == OpKind::Batch ? std::ssize(step.members) : 1;
    if (std::ranges::none_of(step.origins, varies)) continue;
    to_follow_ += to_follow_a_step;
    if (!executable.has_own_kernel(position)) continue;
    to_follow_ += to_follow_a_kernel + to_prepare_a_member_of_a_chain * std::ssize(step.members);
    (step.is_group() || step.has_tables() ? to_follow_ : to_prepare_) += to_prepare_a_kernel;
  }
  eager_kernels_ = count_varying_kernels(piece, has_varied);
  to_prepare_ -= to_prepare_a_kernel * eager_kernels_;
  const std::vector<std::vector<int>> users = planned.users();
  for (std::size_t number = 0; number < piece.buffers().size(); ++number) {
    const Piece::Buffer& buffer = piece.buffers()[number];
    if (buffer.is_temporary) ++gain_;
    if (buffer.is_temporary) (users[number].empty() ? fused_away_ : stored_).push_back(number);
    if (!buffer.is_new()) --gain_;
  }
}

std::int64_t HostGain::of_a_call(const Piece& piece, Sizes sizes) const noexcept {
  std::int64_t gain = gain_ + gain_of_tracing(piece);
  for (const std::size_t number : fused_away_) gain += cost_of_moving(piece.buffers()[number].bytes);
  // Beside work of this size, a small loss on one thread matters less than what a plan gains on several.
  constexpr std::size_t worth_sharing = 64 << 10;
  for (const std::size_t number : stored_) {
    if (const std::size_t bytes = piece.buffers()[number].bytes; bytes >= worth_sharing)
      gain += cost_of_moving(bytes) / 2;
  }
  return sizes == Sizes::Steady ? gain : gain - to_follow_ - (sizes == Sizes::New ? to_prepare_ : 0);
}

std::int64_t HostGain::at_most(const Piece& piece) const {
  std::int64_t most = gain_ + gain_of_tracing(piece) - to_follow_ - to_prepare_;
  for (const Piece::Buffer& buffer : piece.buffers()) most += buffer.is_temporary ? cost_of_moving(buffer.bytes) : 0;
  return most;
}

}  // namespace tenon::detail
