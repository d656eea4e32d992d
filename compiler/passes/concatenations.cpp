// A map that reads the result of a `cat` runs on each piece instead, where it can merge with what makes that piece.

#include "compiler/lineage.hpp"
#include "compiler/passes/fusion.hpp"
#include "compiler/passes/passes.hpp"

#include <algorithm>

namespace tenon::detail {
namespace {

/// For the whole, then its pieces.
bool add_up_to_whole(std::span<const Access* const> /*given*/, std::span<Access> results) {
  std::int64_t count = 0;
  for (const Access& piece : results.subspan(1)) count += piece.numel();
  return count == results[0].numel();
}

bool may_be_rearranged(const Step& step) { return step.is_map() && step.fusion_limit == FusionLimit::Any; }

/// `map` over each piece of `whole`, which `writers` make; empty if they are no such pieces.
std::vector<Step> over_pieces(const Graph& graph, const Step& map, Access whole, std::span<const int> writers) {
  std::vector<Access> pieces;
  for (const int writer : writers) {
    const Step& step = graph.steps[writer];
    if (!may_be_rearranged(step) || !step.runs_beside(map) || step.outputs.size() != 1 || !step.writes_to(whole.buffer))
      return {};
    const Access& piece = step.outputs[0];
    const auto is_apart = [&](const Access& other) { return holds(map, lie_apart, piece, other); };
    if (piece.table || piece.dtype != whole.dtype || !std::ranges::all_of(pieces, is_apart)) return {};
    pieces.push_back(piece);
  }
  std::vector<Step> parts;
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    std::optional<Step> part = rebased(map, whole, shape_of(graph.steps[writers[i]]), pieces[i]);
    if (!part) return {};
    parts.push_back(std::move(*part));
  }
  std::vector operands{&whole};
  for (Access& piece : pieces) operands.push_back(&piece);
  return transform(map, add_up_to_whole, operands) ? parts : std::vector<Step>();
}

}  // namespace

void split_maps_over_pieces(Graph& graph) {
  constexpr std::size_t most_pieces = 8;
  const std::vector<std::vector<int>> users = graph.users();
  std::vector<std::vector<Step>> splits(graph.steps.size());
  for (int position = 0; position < std::ssize(graph.steps); ++position) {
    const Step& map = graph.steps[position];
    for (const Access& input : map.inputs) {
      if (!may_be_rearranged(map) || !splits[position].empty()) break;
      if (input.buffer < 0 || !graph.is_temporary(input) || map.writes_to(input.buffer)) continue;
      const std::span all(users[input.buffer]);
      if (all.size() < 3 || all.size() > most_pieces + 1 || all.back() != position) continue;
      if (std::ranges::count(map.inputs, input.buffer, &Access::buffer) > 1) continue;
      splits[position] = over_pieces(graph, map, input, all.first(all.size() - 1));
    }
  }
  if (std::ranges::all_of(splits, &std::vector<Step>::empty)) return;
  std::vector<Step> steps;
  for (std::size_t position = 0; position < splits.size(); ++position) {
    if (splits[position].empty()) steps.push_back(std::move(graph.steps[position]));
    std::ranges::move(splits[position], std::back_inserter(steps));
  }
  graph.steps = std::move(steps);
}

}  // namespace tenon::detail
