#pragma once

#include "autograd/tensor_impl.hpp"

namespace tenon::detail {

/// What one random op draws with: two int64 tensors without axes.
struct RandomCall {
  Tensor key;
  Tensor counter;
};

/// Advances the current session's generator, on its device.
RandomCall next_random_call();

/// For a session that the program makes on this thread; none before the first `manual_seed`.
std::optional<std::uint64_t> seed_for_new_session();

/// The current session's key and counter, which later calls change in place.
View random_state();

}  // namespace tenon::detail
