#pragma once

// From the JSON of a graph to a `Graph`.

#include "interop/exported/archive.hpp"
#include "interop/exported/graph.hpp"

namespace tenon::detail::exported {

/// What the nodes of a graph, and of those inside it, say of the model as a whole.
struct Findings {
  std::map<std::string, std::int64_t> unsupported_ops{};
  /// The first op, with its module, that was exported in each mode and would differ in the other.
  std::string training_op{};
  std::string evaluation_op{};
};

/// Its inputs are those of the JSON that are not constants. If any op is unsupported, it cannot be prepared or run.
/// Throws `ValueError` or a JSON exception for a damaged graph.
Graph read_graph(const Json& graph, const std::map<std::string, ExportedOp>& supplied, Findings& findings);

/// The name of a tensor or of a computed number; null for a constant.
const std::string* value_name(const Json& argument);

}  // namespace tenon::detail::exported
