#pragma once

// Describes a plan, for `plan()` and for the profiler.

#include "compiler/lowering.hpp"
#include "runtime/profile_log.hpp"

#include <tenon/compile.hpp>

namespace tenon::detail {

/// A plan with only its kernels filled in.
Plan describe_plan(const LoweredGraph& lowered);
/// What a profiler is told of each step.
std::vector<Work> describe_work(const LoweredGraph& lowered);

}  // namespace tenon::detail
