#pragma once

// The plug-in's calls into its optional cuDNN module.

#include "backends/cuda/driver.hpp"
#include "backends/cuda/library_call.hpp"

namespace tenon::detail::cuda {

/// Loads the cuDNN module from beside the plug-in on first use. Without it, or without cuDNN, every op is refused.
PlannedCall plan_with_cudnn(const SharedCard& card, const backend::Op& op);
/// Or why cuDNN is not available.
std::string cudnn_version();

}  // namespace tenon::detail::cuda
