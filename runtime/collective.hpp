#pragma once

#include "runtime/profile_log.hpp"

#include <tenon/detail/collective.hpp>

namespace tenon::detail {

/// On the lane's stream, which the caller has ordered against the others. `work` is for a profiler.
void run_collective(Lane& lane, const Collective& collective, const Work& work, const void* input, void* output);

}  // namespace tenon::detail
