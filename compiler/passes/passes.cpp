// The order of the passes.

#include "compiler/passes/passes.hpp"

namespace tenon::detail {

void optimise(Graph& graph) {
  eliminate_dead_code(graph);
  eliminate_common_subexpressions(graph);
  inline_maps(graph);
  eliminate_dead_code(graph);
  write_through_copies(graph);
  // Twice: a map that follows a product needs no launch at all, and some follow one only once they are merged.
  fuse_matmul_epilogues(graph);
  merge_chains(graph);
  eliminate_dead_code(graph);
  fuse_matmul_epilogues(graph);
  merge_siblings(graph);
  recompute_saved_maps(graph);
  fold_reductions_into_maps(graph);
  fold_column_sums_into_rows(graph);
  batch_programs(graph);
  gather_segments(graph);
  overwrite_dead_inputs(graph);
}

}  // namespace tenon::detail
