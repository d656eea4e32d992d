#pragma once

// A session's Philox key and counter.

#include "autograd/tensor_impl.hpp"

namespace tenon::detail {

/// What one random op draws with: two int64 tensors without axes.
struct RandomCall {
  Tensor key;
  Tensor counter;
};

/// Advances the current session's generator, on its device.
RandomCall next_random_call();

/// As `next_random_call`, but gives the call's first 64 bits.
Tensor next_random_bits();

/// The current session's key and counter, which later calls change in place.
View random_state();

}  // namespace tenon::detail
