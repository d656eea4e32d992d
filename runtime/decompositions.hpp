#pragma once

// What runs when a backend refuses a launch; each is a `Decomposition`.

#include "runtime/launch.hpp"

namespace tenon::detail {

/// A `Rows` program as one reduction for each depth, then maps.
void split_rows(Session& session, DeviceState& device, const Launch& launch);

void multiply_in_float32(Session& session, DeviceState& device, const Launch& launch);
/// For the integers, which no BLAS multiplies.
void multiply_by_reduction(Session& session, DeviceState& device, const Launch& launch);
void scatter_add_in_wide_type(Session& session, DeviceState& device, const Launch& launch);

}  // namespace tenon::detail
