#pragma once

// From a recorded graph to one whose every launch has a kernel.

#include "compiler/graph.hpp"
#include "runtime/fallback.hpp"

namespace tenon::detail {

/// An optimised graph whose every launch has a kernel.
struct LoweredGraph {
  Graph graph;
  std::vector<backend::Prepared> kernels;  ///< For each step; none for a transfer.
  std::vector<const char*> origin_names;
  std::vector<bool> origin_is_fallback;
  std::vector<Fallback> fallbacks;
};

/// Optimises as far as the backends accept. What one refuses is tried again less fused, and then falls back.
LoweredGraph lower_graph(Graph recorded);

}  // namespace tenon::detail
