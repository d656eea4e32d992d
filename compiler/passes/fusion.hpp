#pragma once

// Makes one program step out of two. Whether that is allowed by the steps between them, or wise, is for the passes.

#include "compiler/graph.hpp"

#include <functional>
#include <optional>

namespace tenon::detail {

/// `map` over the shape of `domain`, such that its operand `key` becomes `target`; nothing if strides cannot express
/// that.
std::optional<Step> rebased(const Step& map, const Access& key, const Access& domain, const Access& target);

/// Whether `access` names each of as many elements as `domain` has once.
bool visits_once(const Access& access, const Access& domain);

/// `reader` with the values of the map `source`, whose only output it reads as `input`, computed in place.
std::optional<Step> inlined_at(const Step& source, const Step& reader, const Access& input);

/// One step that does `first`, then `second`, if each point of one needs only the same point or row of the other.
std::optional<Step> merged(const Step& first, const Step& second);

/// Drops the outputs that `is_dead` picks, with all that only they need. One always stays.
void drop_outputs(Step& step, const std::function<bool(const Access&)>& is_dead);

/// Removes the steps that a pass has replaced by empty ones, so as to keep positions meanwhile.
void erase_emptied_steps(Graph& graph);

/// Leaves out of a sum the floating term that comes from `buffer`, which the program uses for nothing else.
void drop_term(Step& step, int buffer);

/// Whether a backend can be expected to keep the step's values in registers, or in the first cache, and to reach its
/// operands along memory.
bool fits_one_kernel(const Step& step);

}  // namespace tenon::detail
