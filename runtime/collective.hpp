#pragma once

// Running an exchange between processes on a stream.

#include "runtime/profile_log.hpp"

#include <tenon/detail/collective.hpp>

namespace tenon::detail {

/// On the context's stream, which the caller has ordered against the others. `work` is for a profiler.
void run_collective(StreamContext& context, const Collective& collective, const Work& work, const void* input,
                    void* output);

}  // namespace tenon::detail
