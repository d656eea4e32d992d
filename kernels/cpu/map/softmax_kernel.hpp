#pragma once

// A softmax or log-softmax by itself. The interpreter takes twice as long, in passes that memory cannot hide.

#include "kernels/cpu/kernels.hpp"

namespace tenon::detail::cpu {

/// Without a kernel for any other program, or for a layout that the interpreter suits better.
Prepared prepare_softmax(const Op& op, const LoopNest& nest);

}  // namespace tenon::detail::cpu
