#pragma once

// Lets the CPU's threads take independent short kernels at once.

#include "compiler/lowering.hpp"

namespace tenon::detail {

/// Moves such kernels together, into waves; see `Step::is_beside_previous`. It changes no result, and does nothing
/// unless the whole graph runs on the host and that has several threads.
void gather_waves(LoweredGraph& lowered);

}  // namespace tenon::detail
