#pragma once

#include "compiler/lowering.hpp"

#include <tenon/compile.hpp>

namespace tenon::detail {

/// A plan with only its kernels filled in.
Plan describe_plan(const LoweredGraph& lowered);

}  // namespace tenon::detail
