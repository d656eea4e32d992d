#pragma once

// Convolutions with one tap, as matmuls.

#include "kernels/cpu/kernels.hpp"

namespace tenon::detail::cpu {

/// Without a kernel unless the operands are matrices as they lie, and large enough to be multiplied so.
Prepared prepare_pointwise_convolution(const Op& given);

}  // namespace tenon::detail::cpu
