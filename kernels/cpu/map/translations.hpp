#pragma once

// Tile code for a program, which is translated once for all sizes that it cannot tell apart.

#include "kernels/cpu/map/tile_code.hpp"

namespace tenon::detail::cpu {

/// See `Schedule` for `keep_elements`.
std::shared_ptr<const TileCode> translated(const Op& op, const LoopNest& nest, bool keep_elements, TileForm form);

}  // namespace tenon::detail::cpu
