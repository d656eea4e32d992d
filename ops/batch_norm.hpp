#pragma once

// Batch norm with its momentum as a tensor, for the modules.

#include <tenon/ops/layers.hpp>

namespace tenon::detail {

/// With a momentum that may be a value on the device, in place of the one in `options`.
Tensor batch_norm(const char* op, const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& momentum, const BatchNormOptions& options);

}  // namespace tenon::detail
