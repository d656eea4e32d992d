// Finds the runs of arithmetic whose running value can stay in registers.

#include "kernels/cpu/map/chaining.hpp"

#include <algorithm>
#include <map>
#include <set>

namespace tenon::detail::cpu {
namespace {

using Action = Link::Action;

/// What combines the running value with a step's other argument, which is the first if it `is_reversed`.
Action binary_action(Opcode opcode, bool is_number, bool is_reversed) {
  using enum Action;
  if (opcode == Opcode::Max) return is_reversed ? NumberAtLeast : AtLeastNumber;
  if (opcode == Opcode::Min) return is_reversed ? NumberAtMost : AtMostNumber;
  if (opcode == Opcode::Add) return is_number ? AddNumber : AddTile;
  if (opcode == Opcode::Mul) return is_number ? MultiplyByNumber : MultiplyByTile;
  if (opcode == Opcode::Sub && is_reversed) return is_number ? SubtractFromNumber : SubtractFromTile;
  if (opcode == Opcode::Sub) return is_number ? SubtractNumber : SubtractTile;
  if (is_reversed) return is_number ? DivideIntoNumber : DivideIntoTile;
  return is_number ? DivideByNumber : DivideByTile;
}

bool can_be_linked(const TileStep& step) {
  constexpr std::array opcodes{Opcode::Add, Opcode::Sub, Opcode::Mul, Opcode::Div, Opcode::Neg, Opcode::Sqrt};
  if (step.args[0] == step.args[1] && step.opcode != Opcode::Mul) return false;
  const bool is_bound = (step.opcode == Opcode::Max || step.opcode == Opcode::Min) && step.singles != 0;
  return step.kind == TileStep::Kind::Compute && is_floating_point(step.type) &&
         (is_bound || std::ranges::count(opcodes, step.opcode) > 0);
}

/// `running` is the register whose value the links so far leave behind; before any, one that the step does not read.
void add_links(std::vector<Link>& links, const TileStep& step, int running) {
  const int first = step.args[0];
  const int second = step.args[1];
  const bool is_reversed = first != running && (second == running || step.singles == 1);
  const int own = is_reversed ? second : first;
  if (own != running) links.push_back({Action::Take, own});
  if (second < 0) return links.push_back({step.opcode == Opcode::Neg ? Action::Negate : Action::Root});
  if (first == second) return links.push_back({Action::Square});
  links.push_back({binary_action(step.opcode, step.singles != 0, is_reversed), is_reversed ? first : second});
}

/// What a spread or a load repeats, if anything.
LoadedPart distinct_part(const TileStep& step, const LoopNest& nest) {
  const bool is_load = step.kind == TileStep::Kind::Load;
  const bool is_by_rows =
      is_load ? nest.columns.strides[step.operand].back() == 0 : step.kind == TileStep::Kind::Spread;
  if (!is_by_rows && !(is_load && nest.rows.strides[step.operand].back() == 0)) return LoadedPart::All;
  return is_by_rows == nest.rows_adjacent ? LoadedPart::FirstLine : LoadedPart::FirstOfEachLine;
}

class ChainFormer {
 public:
  ChainFormer(const TileCode& code, const LoopNest& nest) : loops_(*code.loops), form_(code.form) {
    for (const TileSweep& sweep : code.sweeps) {
      count_reads(sweep.before);
      count_reads(sweep.body);
      for (const TileStep& step : sweep.body) {
        if (!step.is_kept && distinct_part(step, nest) != LoadedPart::All) repeated_.insert(step.target);
      }
    }
    count_reads(code.finish);
  }

  std::vector<TileStep> chained(const std::vector<TileStep>& body) {
    // Each value that a chain keeps has a tile to itself, so long ones would make the tiles small.
    constexpr std::size_t longest = 32;
    for (const TileStep& step : body) {
      if (form_.has_long_rows && step.opcode == Opcode::ReduceSum) sums_.try_emplace(step.args[0], step.target);
    }
    for (const TileStep& step : body) {
      // These read nothing that the run computes, and so can go before it.
      const bool is_source = step.kind == TileStep::Kind::Load || step.kind == TileStep::Kind::Spread ||
                             step.kind == TileStep::Kind::Mark ||
                             (step.kind == TileStep::Kind::Take && step.from == Level::Row);
      const bool continues = can_be_linked(step) && !run_.empty() && run_.size() < longest && run_[0].type == step.type;
      if (!is_source && !continues) end_run();
      if (!linked_totals_.contains(step.target)) (can_be_linked(step) ? run_ : steps_).push_back(step);
    }
    end_run();
    sums_.clear();
    return std::exchange(steps_, {});
  }

 private:
  void count_reads(const std::vector<TileStep>& steps) {
    for (const TileStep& step : steps) {
      for (const int argument : step.args) ++reads_[argument];
    }
  }

  void end_run() {
    if (run_.empty()) return;
    const auto is_repeated = [&](int held) { return repeated_.contains(held); };
    const bool is_chain = run_.size() > 1 || (form_.goes_by_lines && std::ranges::any_of(run_[0].args, is_repeated)) ||
                          sums_.contains(run_[0].target);
    steps_.push_back(is_chain ? chain_of_run() : run_[0]);
    run_.clear();
  }

  TileStep chain_of_run() {
    TileStep chain{.kind = TileStep::Kind::Chain, .chain = loops_.chain(run_[0].type)};
    for (std::size_t i = 0; i < run_.size(); ++i) {
      const TileStep& step = run_[i];
      add_links(chain.links, step, i > 0 ? run_[i - 1].target : step.target);
      auto linked_reads = i + 1 < run_.size() ? std::ranges::count(run_[i + 1].args, step.target) : 0;
      if (const auto sum = sums_.find(step.target); sum != sums_.end()) {
        chain.links.push_back({Action::Sum, sum->second});
        chain.goes_by_lines = true;
        linked_totals_.insert(sum->second);
        ++linked_reads;
      }
      if (linked_reads == reads_[step.target]) continue;
      chain.links.push_back({Action::Keep, step.target});
      steps_.push_back({.kind = TileStep::Kind::Place,
                        .in_place = step.in_place,
                        .target = step.target,
                        .operand = step.operand,
                        .element_bytes = step.element_bytes,
                        .read_later = step.read_later});
    }
    chain.links.push_back({Action::End});
    return chain;
  }

  const VectorLoops& loops_;
  TileForm form_;
  std::map<int, int> reads_;  ///< Of each register.
  std::map<int, int> sums_;   ///< For each register that a chain may add up, its totals.
  std::set<int> linked_totals_;
  std::set<int> repeated_;  ///< The tiles that are filled with copies each time.
  std::vector<TileStep> run_;
  std::vector<TileStep> steps_;
};

/// For `Take`, and the actions that combine the running value with a tile.
Action with_number(Action with_tile) {
  using enum Action;
  switch (with_tile) {
    case AddTile: return AddNumber;
    case SubtractTile: return SubtractNumber;
    case SubtractFromTile: return SubtractFromNumber;
    case MultiplyByTile: return MultiplyByNumber;
    case DivideByTile: return DivideByNumber;
    case DivideIntoTile: return DivideIntoNumber;
    default: return TakeNumber;
  }
}

/// Where only chains read such a tile, they take its distinct values instead.
void drop_repeats(TileCode& code, const LoopNest& nest) {
  std::set<int> read_whole;
  for (const TileSweep& sweep : code.sweeps) {
    for (const TileStep& step : sweep.body) read_whole.insert(step.args.begin(), step.args.end());
  }
  // Tiles that are kept cost nothing, and a chain is quicker over one long line.
  const auto is_made_anew = [&](const TileStep& step) {
    return !step.is_kept && !read_whole.contains(step.target) && distinct_part(step, nest) != LoadedPart::All;
  };
  const auto gains = [&](const TileSweep& sweep) { return std::ranges::any_of(sweep.body, is_made_anew); };
  if (!code.form.has_one_row && std::ranges::none_of(code.sweeps, gains)) return;
  std::map<int, std::pair<int, LoadedPart>> sources;
  for (TileSweep& sweep : code.sweeps) {
    for (TileStep& step : sweep.body) {
      if (!read_whole.contains(step.target) && distinct_part(step, nest) != LoadedPart::All) {
        step.part = distinct_part(step, nest);
        sources[step.target] = {step.kind == TileStep::Kind::Load ? step.target : step.args[0], step.part};
      }
      for (Link& link : step.links) {
        const auto source = sources.find(link.held);
        if (source == sources.end()) continue;
        link.held = source->second.first;
        if (source->second.second == LoadedPart::FirstOfEachLine) link.action = with_number(link.action);
        step.goes_by_lines = link.is_by_lines = true;
      }
    }
    std::erase_if(sweep.body, [](const TileStep& step) {
      return step.kind == TileStep::Kind::Spread && step.part != LoadedPart::All;
    });
  }
}

}  // namespace

void form_chains(TileCode& code, const LoopNest& nest) {
  ChainFormer former(code, nest);
  for (TileSweep& sweep : code.sweeps) sweep.body = former.chained(sweep.body);
  if (!code.form.has_one_row) {
    for (TileSweep& sweep : code.sweeps) sweep.before = former.chained(sweep.before);
    code.finish = former.chained(code.finish);
  }
  if (code.form.goes_by_lines || code.form.has_one_row) drop_repeats(code, nest);
}

}  // namespace tenon::detail::cpu
