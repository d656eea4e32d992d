#pragma once

// A table of a module's tensors.

#include <tenon/nn/module.hpp>

namespace tenon::nn {

/// A table of the parameters and buffers with their shapes, dtypes, devices and sizes, and then the totals.
/// A tied tensor is listed and counted once.
TENON_API std::string summary(const Module& module);

}  // namespace tenon::nn
