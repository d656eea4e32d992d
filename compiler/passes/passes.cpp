// The order of the passes.

#include "compiler/passes/passes.hpp"

namespace tenon::detail {

void optimise(Graph& graph) {
  eliminate_dead_code(graph);
  eliminate_common_subexpressions(graph);
  gate_before_unpooling(graph);
  put_channels_last(graph);
  index_by_tables(graph);
  reduce_vector_products(graph);
  const bool has_shared_maps = inline_maps(graph);
  eliminate_dead_code(graph);
  split_maps_over_pieces(graph);
  write_through_copies(graph);
  // Twice: a map that follows a product needs no launch at all, and some follow one only once they are merged.
  fuse_epilogues(graph);
  merge_with_readers(graph);
  eliminate_dead_code(graph);
  fuse_epilogues(graph);
  merge_siblings(graph);
  if (has_shared_maps) {  // Their readers may have become one.
    inline_maps(graph);
    eliminate_dead_code(graph);
  }
  chain_narrow_layers(graph);
  recompute_saved_maps(graph);
  fold_reductions_into_maps(graph);
  take_totals_in_parts(graph);
  join_products(graph);
  fold_column_sums_into_rows(graph);
  recompute_in_readers(graph);
  hoist_into_writers(graph);
  fuse_scatters_on_host(graph);
  pair_recurrences(graph);
  batch_programs(graph);
  gather_segments(graph);
  overwrite_dead_inputs(graph);
}

}  // namespace tenon::detail
