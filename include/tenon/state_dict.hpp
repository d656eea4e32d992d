#pragma once

// Tensors by name, as modules and optimizers save them.

#include <tenon/tensor.hpp>

#include <map>
#include <string>
#include <vector>

namespace tenon {

/// Tensors by name: what a module exports, and what a safetensors file holds.
using StateDict = std::map<std::string, Tensor>;

struct LoadStateOptions {
  /// If false, missing and unexpected keys are returned instead of thrown. A wrong shape is an error either way.
  bool strict = true;
};

struct IncompatibleKeys {
  std::vector<std::string> missing_keys{};
  std::vector<std::string> unexpected_keys{};
};

}  // namespace tenon
