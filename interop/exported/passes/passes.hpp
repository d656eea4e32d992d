#pragma once

// What is done to a graph at load, between reading and running it.

#include "interop/exported/graph.hpp"

namespace tenon::detail::exported {

/// Runs all the passes below, on inner graphs too.
void prepare(Graph& graph);

/// Makes the nodes inside each `torch.vmap` the graph of one node.
void outline_vmaps(Graph& graph);
/// Drops the nodes that nothing needs, and notes where each value is last used.
void drop_unused(Graph& graph);
/// Turns each write that nothing can see into a new tensor. Returns for each slot whether its memory still matters,
/// being written to or read by strides. The passes that rewrite leave such values alone.
std::vector<bool> remove_unseen_writes(Graph& graph);
/// Removes what tracing leaves behind: views that change nothing, and gradients of slices as sums of padded tensors.
void simplify(Graph& graph, std::vector<bool> is_fixed);
/// Turns repeated key heads into grouped ones, and has masks that depend on sizes alone checked for being causal.
void restore_attention(Graph& graph, std::vector<bool> is_fixed);
/// Gives the per-edge values of an equivariant network their edge axis last, if that pays.
bool put_edges_last(Graph& graph, std::vector<bool> is_fixed);
/// Marks the values that must lie in memory as they do in PyTorch.
void mark_memory(Graph& graph);

}  // namespace tenon::detail::exported
