#pragma once

#include <tenon/data.hpp>

namespace tenon::detail {

/// Why `loader` cannot go on from `values`, which have the keys and shapes of its `state_dict()`; empty if it can.
std::string loader_misfit(const data::DataLoader& loader, const StateDict& values);

}  // namespace tenon::detail
