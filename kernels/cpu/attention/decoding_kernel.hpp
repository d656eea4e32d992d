#pragma once

// Attention of a few queries, as in decoding with a cache.

#include "kernels/cpu/kernels.hpp"

namespace tenon::detail::cpu {

/// For an `Attention` in float32 or a half type.
Prepared prepare_decoding(const Op& op);

}  // namespace tenon::detail::cpu
