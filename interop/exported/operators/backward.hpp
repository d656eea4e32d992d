#pragma once

// The backward op that needs no row of its own.

#include "interop/exported/operator.hpp"

namespace tenon::detail::exported {

/// Differentiates the node's `forward` for its first argument, which may be only a shape. The last is the gradient.
void run_backward_of_forward(Call& c);

}  // namespace tenon::detail::exported
