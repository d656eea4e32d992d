#include "compiler/passes/passes.hpp"

namespace tenon::detail {

void optimise(Graph& graph) {
  drop_dead_work(graph);
  drop_repeated_work(graph);
  inline_maps(graph);
  drop_dead_work(graph);
  merge_chains(graph);
  drop_dead_work(graph);
  // Before siblings: two maps that each follow a product need no launch at all.
  fuse_product_epilogues(graph);
  merge_siblings(graph);
  batch_programs(graph);
  gather_segments(graph);
}

}  // namespace tenon::detail
