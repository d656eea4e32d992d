#pragma once

// Which attention goes to cuDNN. Its rate is higher than that of Tenon's own kernels, but it takes a second to plan for
// each length, and longer to start.

#include "kernels/ir/loop_nest.hpp"

#include <array>
#include <map>
#include <mutex>
#include <set>

namespace tenon::detail::cuda {

class AttentionChoice {
 public:
  bool prefers_cudnn(const backend::Op& op) {
    if (traits_of(op.kind).family != backend::OpFamily::Attention || !is_half(op.inputs[0].dtype)) return false;
    constexpr std::int64_t many_steps = std::int64_t{1} << 30;
    constexpr std::int64_t full_tile = 128;
    const std::int64_t keys = op.inputs[1].shape[2];
    if (op.has_mask || op.dropout_p > 0 || op.lower_right || op.shape[2] < full_tile ||
        element_count(op.shape) * keys < many_steps)
      return false;
    // Unlike Tenon's kernels, it does not share a tile's work among blocks.
    constexpr std::int64_t tiles_to_fill_a_card = 96;
    const std::int64_t kept = op.kind == backend::OpKind::Attention ? op.shape[2] : keys;
    if (op.shape[0] * op.shape[1] * ceil_div(kept, full_tile) < tiles_to_fill_a_card) return false;
    // What a deterministic session runs must not depend on what has run before.
    if (op.is_replayed || op.deterministic) return true;

    // A layer that has met this many sizes will meet more.
    constexpr std::size_t most_sizes = 4;
    const std::scoped_lock lock(mutex_);
    std::set<Sizes>& planned = planned_[{op.shape[1], op.shape[3], op.causal ? 1 : 0}];
    const Sizes sizes{op.shape[0], op.shape[2], keys};
    if (planned.size() < most_sizes) planned.insert(sizes);
    return planned.contains(sizes);
  }

 private:
  using Layer = std::array<std::int64_t, 3>;  ///< Heads, features, and whether it is causal.
  using Sizes = std::array<std::int64_t, 3>;  ///< Samples, queries and keys.

  std::mutex mutex_;
  std::map<Layer, std::set<Sizes>> planned_;
};

}  // namespace tenon::detail::cuda
