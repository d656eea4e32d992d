#pragma once

// A mask that depends on sizes alone is looked at once for each set of them, since most are just causal.

#include "interop/exported/operator.hpp"

#include <mutex>

namespace tenon::detail::exported {

enum class MaskKind : std::uint8_t { HidesNothing, Causal, Other };

/// What one mask has turned out to be, by the numbers that it was made from.
struct MaskKinds {
  std::mutex mutex;
  std::map<std::vector<double>, MaskKind> known;
};

/// Takes a graph and its numbers. Gives the graph's mask if that is of the kind `Other`, and else the kind as a number.
const Operator& attention_mask_operator();

}  // namespace tenon::detail::exported
