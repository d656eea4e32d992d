// A plan for people to read.

#include "compiler/plan_text.hpp"

#include "compiler/hazards.hpp"
#include "kernels/fail.hpp"

#include <algorithm>
#include <ostream>

namespace tenon {
namespace detail {
namespace {

const char* kind_name(const Step& step) {
  if (step.is_transfer) return "transfer";
  switch (step.kind) {
    case OpKind::Map: return "map";
    case OpKind::Reduce: return "reduce";
    case OpKind::Matmul: return "matmul";
    case OpKind::Gather: return "gather";
    case OpKind::Scatter: return "scatter";
    case OpKind::Scan: return "scan";
    case OpKind::Sort: return "sort";
    case OpKind::Rows: return "rows";
    case OpKind::FusedMatmul: return "matmul+map";
    case OpKind::Batch: return "batch";
    case OpKind::Attention:
    case OpKind::AttentionBackward: return "attention";
  }
  return "unknown";
}

/// `mul x2, add`: each name once, in the order met.
std::string counted(const std::vector<std::string>& names) {
  std::string list;
  for (auto name = names.begin(); name != names.end(); ++name) {
    if (std::find(names.begin(), name, *name) != name) continue;
    const auto count = std::count(name, names.end(), *name);
    list += text("{}{}{}", list.empty() ? "" : ", ", *name, count > 1 ? text(" x{}", count) : "");
  }
  return list;
}

std::string heading(const Plan::Kernel& kernel) {
  return kernel.kind == "batch" ? kernel.kind : text("{} {}", kernel.kind, kernel.shape);
}

/// Users name their own ops, and Graphviz reads escapes and HTML entities in a label.
std::string escaped(std::string_view label) {
  std::string result;
  for (const char letter : label) {
    if (letter == '"' || letter == '\\') result += '\\';
    if (letter == '&') {
      result += "&amp;";
    } else {
      result += static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;
    }
  }
  return result;
}

}  // namespace

Plan describe_plan(const LoweredGraph& lowered) {
  Plan plan;
  const std::vector<std::vector<int>> after = dependencies(lowered.graph);
  for (const Step& step : lowered.graph.steps) {
    const std::vector<int>& earlier = after[plan.kernels.size()];
    Plan::Kernel kernel{kind_name(step), {}, step.device->id(), step.shape, {earlier.begin(), earlier.end()}};
    for (const int origin : step.origins) kernel.ops.emplace_back(lowered.origin_names[origin]);
    plan.kernels.push_back(std::move(kernel));
  }
  return plan;
}

}  // namespace detail

using detail::text;

std::ostream& operator<<(std::ostream& out, const Plan& plan) {
  std::vector<std::string> kinds;
  kinds.reserve(plan.kernels.size());
  for (const Plan::Kernel& kernel : plan.kernels) kinds.push_back(kernel.kind);
  out << text("kernels: {} ({}), recorded launches: {}, segments: {}, arena: {}", kinds.size(), detail::counted(kinds),
              plan.recorded_launches, plan.segments, detail::byte_text(plan.arena_bytes));
  for (std::size_t i = 0; i < plan.kernels.size(); ++i) {
    const Plan::Kernel& kernel = plan.kernels[i];
    out << text("\n{:4} {:7} {:28} {}", i, kernel.device, detail::heading(kernel), detail::counted(kernel.ops));
  }
  return out;
}

std::string to_graphviz(const Plan& plan) {
  using detail::escaped;
  std::string dot = "digraph plan {\n  node [shape=box];\n";
  for (std::size_t i = 0; i < plan.kernels.size(); ++i) {
    const Plan::Kernel& kernel = plan.kernels[i];
    dot += text("  k{} [label=\"{} on {}\\n{}\"];\n", i, escaped(detail::heading(kernel)), escaped(kernel.device),
                escaped(detail::counted(kernel.ops)));
    for (const std::size_t earlier : kernel.after) dot += text("  k{} -> k{};\n", earlier, i);
  }
  return dot + "}\n";
}

}  // namespace tenon
