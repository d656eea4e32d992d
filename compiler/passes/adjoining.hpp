#pragma once

// Lays two temporary matrices side by side in one buffer, so that a product can take them as one.

#include "compiler/passes/step_dag.hpp"

namespace tenon::detail {

/// The matrix that `a` and `b` form, if `b` goes on where `a` ends along `axis`.
std::optional<Access> as_one_matrix(const Access& a, const Access& b, std::size_t axis);

/// Whether they form one already, or else can move so without harm to their other users or to the step's memory.
bool can_adjoin(const Graph& graph, const StepDag& dag, const Access& a, const Access& b, std::size_t axis);

/// Rewrites every access to their buffers, for a pair that `can_adjoin`.
void adjoin(Graph& graph, StepDag& dag, const Access& a, const Access& b, std::size_t axis);

}  // namespace tenon::detail
