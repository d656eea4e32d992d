#pragma once

// Each pass leaves every buffer that is not temporary with the values that it would have had.

#include "compiler/graph.hpp"

namespace tenon::detail {

/// Drops the steps and outputs that nothing reads.
void eliminate_dead_code(Graph& graph);
/// Lets the readers of a step that repeats an earlier one read that one's outputs.
void eliminate_common_subexpressions(Graph& graph);
/// Computes a map inside the programs that read it, through any view, where that is cheaper than storing it.
void inline_maps(Graph& graph);
/// Lets a product or attention write straight to where its result would be copied.
void write_through_copies(Graph& graph);
/// Joins a program with one that reads its outputs, in the place where they are made.
void merge_chains(Graph& graph);
/// Joins programs that read the same elements.
void merge_siblings(Graph& graph);
/// Joins a product with the maps that follow it.
void fuse_matmul_epilogues(Graph& graph);
/// Drops a large map's result after its early uses, where a later kernel that reads its inputs anyway can make it
/// again.
void recompute_saved_maps(Graph& graph);
/// Lets a large map on a device also take the sums, along any axis, of what it writes.
void fold_reductions_into_maps(Graph& graph);
/// Lets a large program over rows also take the sums down the columns of what it reads or writes.
void fold_column_sums_into_rows(Graph& graph);
/// Gathers independent runs of one program into one launch.
void batch_programs(Graph& graph);
/// Moves transfers and host work out from between a device's kernels, so that those form few segments.
void gather_segments(Graph& graph);
/// Lets a program's output take the memory of an input that nothing reads afterwards. Steps must not move after this.
void overwrite_dead_inputs(Graph& graph);

/// All of them, in order.
void optimise(Graph& graph);

}  // namespace tenon::detail
