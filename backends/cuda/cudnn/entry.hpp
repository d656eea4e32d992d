#pragma once

// The cuDNN module links cuDNN, which the plug-in must be able to do without.

#include "backends/cuda/library_call.hpp"

#include <tenon/detail/api.hpp>

/// `context` must be current.
extern "C" TENON_API void tenon_cudnn_plan(const tenon::backend::Op& op, CUcontext context,
                                           tenon::detail::cuda::PlannedCall& planned);
