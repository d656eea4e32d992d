#pragma once

// A map that only moves long lines of memory, or transposes a large tensor.

#include "kernels/cpu/kernels.hpp"

namespace tenon::detail::cpu {

/// Without a kernel for any other map. `nest` has the innermost loop as its columns.
Prepared prepare_copy(const Op& op, const LoopNest& nest);

}  // namespace tenon::detail::cpu
