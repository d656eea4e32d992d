#pragma once

// Each pass leaves every buffer that is not temporary with the values that it would have had.

#include "compiler/graph.hpp"

namespace tenon::detail {

/// Drops the steps and outputs that nothing reads.
void eliminate_dead_code(Graph& graph);
/// Lets the readers of a step that repeats an earlier one read that one's outputs.
void eliminate_common_subexpressions(Graph& graph);
/// Takes a ReLU's backward before that of the max pool which follows it.
void gate_before_unpooling(Graph& graph);
/// Lays temporary images out with their channels last, around the convolutions that their backend prefers so.
void put_channels_last(Graph& graph);
/// Turns gathers and scatters into maps with a table.
void index_by_tables(Graph& graph);
/// Turns products with one row or one column into reductions, on a device where those are as fast.
void reduce_vector_products(Graph& graph);
/// Computes a map inside the programs that read it, through any view, where that is cheaper than storing it.
/// True if a map was kept only because it has several readers.
bool inline_maps(Graph& graph);
/// Runs the only reader of a buffer that maps have filled piece by piece over each piece.
void split_maps_over_pieces(Graph& graph);
/// Lets a product or attention write straight to where its result would be copied.
void write_through_copies(Graph& graph);
/// Joins a program with one that reads its outputs, in the place where they are made.
void merge_with_readers(Graph& graph);
/// Joins programs that read the same elements.
void merge_siblings(Graph& graph);
/// Joins a product with the maps that follow it, but not one that `is_sum_for_chain` or `is_sum_after_short_chain`.
void fuse_epilogues(Graph& graph);
/// Joins narrow products over many rows with the maps and sums around them.
void chain_narrow_layers(Graph& graph);
/// Whether it is a product that a chain could hold.
bool suits_chain(const Step& product);
/// Whether it is such a product that sums over the rows, as a weight's gradient does.
bool is_sum_for_chain(const Step& product);
/// Whether it is a sum like that over so few rows that it runs beside the others, once their chain has ended.
bool is_sum_after_short_chain(const Step& product);
/// Drops a large map's result after its early uses, where a later kernel that reads its inputs anyway can make it
/// again.
void recompute_saved_maps(Graph& graph);
/// Lets a large map on a device also take the sums, along any axis, of what it writes.
void fold_reductions_into_maps(Graph& graph);
/// Lets a large sum along some axes also take the parts of a total over the same elements. Not in a plan that takes
/// other sizes too.
void take_totals_in_parts(Graph& graph);
/// Joins products that share a factor, and products that are added up. Not in a plan that takes other sizes too.
void join_products(Graph& graph);
/// Lets a large program over rows also take the sums down the columns of what it reads or writes.
void fold_column_sums_into_rows(Graph& graph);
/// Drops a large output of a program where its readers can compute it in less time than it takes to store and load.
void recompute_in_readers(Graph& graph);
/// On the host, where arithmetic takes longer than its memory: stores the one function of a temporary that all its
/// readers take, if its writer can compute that for less.
void hoist_into_writers(Graph& graph);
/// Lets a scatter that adds whole rows compute them, if only it reads them. It comes late, since nothing else can join
/// such a kernel.
void fuse_scatters_on_host(Graph& graph);
/// Gives two independent recurrences, such as the directions of a layer, one launch.
void pair_recurrences(Graph& graph);
/// Gathers independent runs of one program into one launch.
void batch_programs(Graph& graph);
/// Moves transfers and host work out from between a device's kernels, so that those form few segments.
void gather_segments(Graph& graph);
/// Lets a program's output take the memory of an input that nothing reads afterwards. Steps must not move after this.
void overwrite_dead_inputs(Graph& graph);

/// All of them, in order.
void optimise(Graph& graph);

}  // namespace tenon::detail
