// Finds the runs of arithmetic whose running value can stay in registers.

#include "kernels/cpu/map/chaining.hpp"

#include <algorithm>
#include <map>

namespace tenon::detail::cpu {
namespace {

using Action = Link::Action;

/// What combines the running value with a step's other argument, which is the first if it `is_reversed`.
Action binary_action(Opcode opcode, bool is_number, bool is_reversed) {
  using enum Action;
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
  return step.kind == TileStep::Kind::Compute && is_floating_point(step.type) &&
         std::ranges::count(opcodes, step.opcode) > 0;
}

/// `running` is the register whose value the links so far leave behind; before any, one that the step does not read.
void add_links(std::vector<Link>& links, const TileStep& step, int running) {
  const auto [first, second, unused] = step.args;
  const bool is_reversed = first != running && (second == running || step.singles == 1);
  const int own = is_reversed ? second : first;
  if (own != running) links.push_back({Action::Take, own});
  if (second < 0) return links.push_back({step.opcode == Opcode::Neg ? Action::Negate : Action::Root});
  if (first == second) return links.push_back({Action::Square});
  links.push_back({binary_action(step.opcode, step.singles != 0, is_reversed), is_reversed ? first : second});
}

class ChainFormer {
 public:
  explicit ChainFormer(const TileCode& code) : loops_(*code.loops) {
    for (const TileSweep& sweep : code.sweeps) {
      for (const TileStep& step : sweep.body) {
        for (const int argument : step.args) ++reads_[argument];
      }
    }
  }

  std::vector<TileStep> chained(const std::vector<TileStep>& body) {
    // Each value that a chain keeps has a tile to itself, so long ones would make the tiles small.
    constexpr std::size_t longest = 32;
    for (const TileStep& step : body) {
      // These read nothing that the run computes, and so can go before it.
      const bool is_source = step.kind == TileStep::Kind::Load || step.kind == TileStep::Kind::Spread ||
                             (step.kind == TileStep::Kind::Take && step.from == Level::Row);
      const bool continues = can_be_linked(step) && !run_.empty() && run_.size() < longest && run_[0].type == step.type;
      if (!is_source && !continues) end_run();
      (can_be_linked(step) ? run_ : steps_).push_back(step);
    }
    end_run();
    return std::exchange(steps_, {});
  }

 private:
  void end_run() {
    if (run_.size() == 1) steps_.push_back(run_[0]);
    if (run_.size() > 1) steps_.push_back(chain_of_run());
    run_.clear();
  }

  TileStep chain_of_run() {
    TileStep chain{.kind = TileStep::Kind::Chain, .chain = loops_.chain(run_[0].type)};
    for (std::size_t i = 0; i < run_.size(); ++i) {
      const TileStep& step = run_[i];
      add_links(chain.links, step, i > 0 ? run_[i - 1].target : step.target);
      if (i + 1 < run_.size() && std::ranges::count(run_[i + 1].args, step.target) == reads_[step.target]) continue;
      chain.links.push_back({Action::Keep, step.target});
      steps_.push_back({.kind = TileStep::Kind::Place,
                        .in_place = step.in_place,
                        .target = step.target,
                        .operand = step.operand,
                        .element_bytes = step.element_bytes,
                        .read_later = step.read_later});
    }
    return chain;
  }

  const VectorLoops& loops_;
  std::map<int, int> reads_;  ///< Of each register.
  std::vector<TileStep> run_;
  std::vector<TileStep> steps_;
};

}  // namespace

void form_chains(TileCode& code) {
  ChainFormer former(code);
  for (TileSweep& sweep : code.sweeps) sweep.body = former.chained(sweep.body);
}

}  // namespace tenon::detail::cpu
