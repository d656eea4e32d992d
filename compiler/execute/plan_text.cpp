// A plan for people to read.

#include "compiler/execute/plan_text.hpp"

#include "compiler/execute/hazards.hpp"
#include "core/fail.hpp"

#include <algorithm>
#include <ostream>
#include <set>

namespace tenon {
namespace detail {
namespace {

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

const char* kind_of_step(const Step& step) {
  if (step.collective) return "collective";
  return step.is_transfer ? "transfer" : traits_of(step.kind).name;
}

std::string heading(const Plan::Kernel& kernel) {
  return kernel.kind == "batch" || kernel.kind == "chain" ? kernel.kind : text("{} {}", kernel.kind, kernel.shape);
}

std::string summary(const Plan::Piece& piece) {
  constexpr std::array ways{"planned", "replayed", "resized", "unplanned"};
  std::string line = text("{} launches up to {}", piece.launches, piece.last_op);
  if (!piece.ended_by.empty()) line += text(", ended by {}", piece.ended_by);
  line += text("; {}", ways.at(static_cast<std::size_t>(piece.how)));
  if (!piece.error.empty()) line += text(" ({})", piece.error);
  return piece.why_planned.empty() ? line : text("{} (a plan of its own, since {})", line, piece.why_planned);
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
    Plan::Kernel kernel{kind_of_step(step), {}, step.device->id(), step.shape, {earlier.begin(), earlier.end()}};
    for (const int origin : step.origins) kernel.ops.emplace_back(lowered.origin_names[origin]);
    plan.kernels.push_back(std::move(kernel));
  }
  return plan;
}

std::vector<Work> describe_work(const LoweredGraph& lowered) {
  std::vector<Work> all;
  // An op that was inlined into several kernels is still one fallback.
  std::vector<bool> is_uncounted = lowered.origin_is_fallback;
  for (const Step& step : lowered.graph.steps) {
    Work& work = all.emplace_back(Work{.kind = kind_of_step(step), .shape = step.shape});
    std::set<std::string_view> named;
    for (const int origin : step.origins) {
      const char* name = lowered.origin_names[origin];
      if (named.insert(name).second) work.op.append(named.size() > 1 ? "+" : "").append(name);
      work.fallbacks += is_uncounted[origin] ? 1 : 0;
      is_uncounted[origin] = false;
    }
    for_each_access(step, [&](const Access& access, bool /*writes*/) { work.bytes += bytes_touched(access); });
  }
  return all;
}

}  // namespace detail

using detail::text;

std::ostream& operator<<(std::ostream& out, const CompileStats& stats) {
  out << text("calls: {} replayed, {} recorded, {} eager; plans: {} kept, {} made; pieces: {} resized, {} unplanned",
              stats.replays, stats.recordings, stats.eager_calls, stats.plans, stats.plannings, stats.resized_pieces,
              stats.unplanned_pieces);
  for (const auto& [reason, count] : stats.splits) out << text("\nsplit by {}: {}", reason, count);
  return stats.last_replanning.empty() ? out : out << "\nlast planned again since " << stats.last_replanning;
}

std::ostream& operator<<(std::ostream& out, const Plan& plan) {
  std::vector<std::string> kinds;
  kinds.reserve(plan.kernels.size());
  for (const Plan::Kernel& kernel : plan.kernels) kinds.push_back(kernel.kind);
  out << text("kernels: {} ({}), recorded launches: {}, segments: {}, arena: {}", kinds.size(), detail::counted(kinds),
              plan.recorded_launches, plan.segments, detail::byte_text(plan.arena_bytes));
  const bool is_plain = plan.pieces.size() == 1 && plan.pieces[0].why_planned.empty() && !plan.kernels.empty();
  std::size_t piece = is_plain ? 1 : 0;
  for (std::size_t i = 0; i <= plan.kernels.size(); ++i) {
    for (; piece < plan.pieces.size() && plan.pieces[piece].first_kernel == i; ++piece) {
      out << text("\npiece {}: {}", piece, detail::summary(plan.pieces[piece]));
    }
    if (i == plan.kernels.size()) break;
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
