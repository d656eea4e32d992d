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
/// With `tunes`, libraries time their kernels.
LoweredGraph lower_graph(Graph recorded, bool tunes);

backend::Prepared prepare_step(const Step& step);
/// Whether a library has a choice of kernels for it. The other kernels stay shared with eager ops.
bool is_tunable(const Step& step);

}  // namespace tenon::detail
