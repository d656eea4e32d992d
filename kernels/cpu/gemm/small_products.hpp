#pragma once

// Long stacks of tiny products, such as rotations of points.

#include "kernels/cpu/kernels.hpp"

namespace tenon::detail::cpu {

/// Whether `prepare_small_products` takes this `Matmul`.
bool has_small_products(const Op& op);
Prepared prepare_small_products(const Op& op);

}  // namespace tenon::detail::cpu
