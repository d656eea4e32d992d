#pragma once

// A transposing copy that is too large for the caches.

#include "kernels/cpu/kernels.hpp"

namespace tenon::detail::cpu {

/// For a copy of elements of so many bytes, whose `nest` has the innermost loop as its columns. Without a kernel if the
/// interpreter's tiles serve as well.
Prepared prepare_transpose(const LoopNest& nest, std::int64_t element_bytes);

}  // namespace tenon::detail::cpu
