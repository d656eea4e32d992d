#pragma once

// What runs when a backend refuses a convolution or a pooling; each is a `Decomposition`.

#include "runtime/launch.hpp"

namespace tenon::detail {

/// Products with the unfolded image, a bounded number of samples at a time.
void convolve_by_im2col(Session& session, DeviceState& device, const Launch& launch);

/// One map for each tap.
void max_pool_by_maps(Session& session, DeviceState& device, const Launch& launch);
void sum_pool_by_maps(Session& session, DeviceState& device, const Launch& launch);

}  // namespace tenon::detail
