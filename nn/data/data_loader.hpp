#pragma once

// What loading a checkpoint needs of a loader.

#include "nn/state_loading.hpp"

#include <tenon/data.hpp>

namespace tenon::detail {

/// Stand-ins for the loader's state, against which keys and shapes can be checked.
StateTargets loader_targets(const data::DataLoader& loader);
/// Why `loader` cannot go on from `values`, which fit those; empty if it can.
std::string loader_misfit(const data::DataLoader& loader, const StateDict& values);

}  // namespace tenon::detail
