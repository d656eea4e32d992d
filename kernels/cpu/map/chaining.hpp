#pragma once

// Joining tile steps into chains.

#include "kernels/cpu/map/tile_code.hpp"

namespace tenon::detail::cpu {

/// Replaces each run of plain arithmetic in the sweeps by one chain, so that most of its values are never stored.
void form_chains(TileCode& code, const LoopNest& nest);

}  // namespace tenon::detail::cpu
