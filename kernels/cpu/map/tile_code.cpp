// Picks a vector loop and a slot for each instruction of a program.

#include "kernels/cpu/map/tile_code.hpp"

#include "kernels/cpu/map/chaining.hpp"
#include "kernels/cpu/map/dropout_mask.hpp"
#include "kernels/cpu/map/moments.hpp"
#include "kernels/cpu/map/online_softmax.hpp"
#include "kernels/cpu/map/softmaxes.hpp"
#include "kernels/cpu/simd/instruction_set.hpp"

#include <algorithm>
#include <limits>
#include <optional>
#include <ranges>
#include <set>

namespace tenon::detail::cpu {
namespace {

using Kind = TileStep::Kind;
using Steps = std::vector<TileStep>;

Word identity_of(Opcode opcode, DType type) {
  const bool real = is_floating_point(type);
  constexpr double infinity = std::numeric_limits<double>::infinity();
  switch (opcode) {
    case Opcode::ReduceSum: return {};
    case Opcode::ReduceProd: return real ? Word::of(1.0) : Word{1};
    case Opcode::ReduceMin: return real ? Word::of(infinity) : Word{INT64_MAX};
    default: return real ? Word::of(-infinity) : Word{INT64_MIN};
  }
}

std::set<int> registers_used(const TileStep& step) {
  std::set<int> used(step.args.begin(), step.args.end());
  for (const Link& link : step.links) used.insert(link.held);
  used.erase(-1);
  return used;
}

class Translator {
 public:
  Translator(TileCode& code, const Op& op, const LoopNest& nest, const Schedule& schedule)
      : code_(code), op_(op), nest_(nest), schedule_(schedule), own_(schedule.levels.size(), -1), spread_(own_) {}

  void run() {
    if (code_.form.holds_rows) softmaxes_ = find_softmaxes(schedule_.program);
    std::erase_if(softmaxes_, [&](const Softmax& x) { return schedule_.levels[x.score] != Level::Element; });
    code_.takes_softmax = !softmaxes_.empty();
    for (const int value : schedule_.uniform_code) evaluate(value, code_.setup);
    code_.sweeps.resize(schedule_.sweeps.size());
    for (std::size_t i = 0; i < code_.sweeps.size(); ++i) {
      translate(schedule_.sweeps[i], code_.sweeps[i],
                i + 1 < code_.sweeps.size() ? code_.sweeps[i + 1].before : code_.finish);
    }
    for (const int value : schedule_.final_code) evaluate(value, code_.finish);
    for (const std::size_t output : schedule_.row_outputs) store(output, Level::Row, code_.finish);
    if (const std::optional<int> shift = find_softmax_shift(schedule_); shift && !code_.takes_softmax)
      code_.shift = {own_[*shift], code_.reductions++};
    drop_unread_steps();
    form_chains(code_, nest_);
    find_carried();
    assign_slots();
  }

 private:
  static constexpr int most_comparisons = 3;

  struct Register {
    Level level;
    int bytes;
    bool lasting;  ///< Keeps its slot to itself.
  };

  const Instruction& instruction(int value) const { return schedule_.program.code[value]; }

  int new_register(Level level, DType type, bool lasting) {
    registers_.push_back({level, register_bytes(type), lasting});
    return static_cast<int>(registers_.size()) - 1;
  }

  bool has_whole_rows() const { return code_.form.goes_by_lines && !nest_.rows_adjacent; }

  /// Such as a weight for each column.
  bool repeats_between_tiles(int operand) const {
    if (nest_.columns.strides[operand].back() == 0) return has_many_tiles(nest_);
    return nest_.rows.strides[operand].back() == 0 && code_.sweeps.size() == 1 && !has_many_tiles(nest_);
  }

  bool changes_within_a_plane(int value) const {
    std::vector<bool> changes;
    for (const Instruction& each : std::span(schedule_.program.code).first(value + 1)) {
      changes.push_back(each.opcode == Opcode::Input
                            ? nest_.rows.strides[operand_of(each)].back() != 0
                            : std::ranges::any_of(arguments(each), [&](int argument) { return changes[argument]; }));
    }
    return changes.back();
  }

  /// The register that holds `value` for a step at `level`.
  int read(int value, Level level, Steps& steps) {
    const Level from = schedule_.levels[value];
    if (from == level) return own_[value];
    if (spread_[value] < 0) {
      const DType type = instruction(value).type;
      spread_[value] = new_register(Level::Element, type, from == Level::Uniform);
      // A mask is copied as the float of its size; 0 and 1 survive the move.
      (from == Level::Uniform ? code_.setup : steps)
          .push_back({.kind = Kind::Spread,
                      .from = from,
                      .is_kept = from == Level::Row && has_many_tiles(nest_) && !has_whole_rows(),
                      .target = spread_[value],
                      .args = {own_[value], -1, -1, -1},
                      .copy = code_.loops->load(type == bool_ ? float32 : type)});
    }
    return spread_[value];
  }

  TileStep input_step(const Instruction& source, Level level) const {
    const auto number = static_cast<int>(source.immediate.integer);
    const Operand& operand = op_.inputs[number];
    if (operand.source != Source::Memory) {
      return {.kind = operand.source == Source::Scalar ? Kind::Immediate : Kind::Position, .operand = number};
    }
    return {.kind = Kind::Load,
            .in_place = level == Level::Element && source.type == operand.dtype && operand.dtype != bool_,
            .is_kept = level == Level::Element && repeats_between_tiles(number),
            .operand = number,
            .element_bytes = static_cast<int>(element_size(operand.dtype)),
            .copy = code_.loops->load(operand.dtype)};
  }

  /// In each plane, as the indices have in a sum over gathered rows.
  bool has_one_value_a_column(int value) const {
    const Instruction& input = instruction(value);
    return schedule_.levels[value] == Level::Element && input.opcode == Opcode::Input && nest_.rows_adjacent &&
           op_.inputs[operand_of(input)].source == Source::Memory && nest_.rows.strides[operand_of(input)].back() == 0;
  }

  TileStep take_step(const Instruction& take, Level level, Steps& steps) {
    const auto number = static_cast<int>(operand_of(instruction(take.args[0])));
    const Operand& table = op_.inputs[number];
    const bool by_rows = schedule_.levels[take.args[1]] == Level::Row;
    int index_operand = -1;
    if (const Instruction& index = instruction(take.args[1]); by_rows && index.opcode == Opcode::Input) {
      const Operand& input = op_.inputs[operand_of(index)];
      if (input.source == Source::Memory && input.dtype == int64) index_operand = static_cast<int>(operand_of(index));
    }
    const bool by_columns = has_one_value_a_column(take.args[1]);
    int indices = own_[take.args[1]];
    if (by_columns) {
      TileStep& load = steps.emplace_back(input_step(instruction(take.args[1]), level));
      load.is_kept = false;
      load.part = LoadedPart::FirstOfEachLine;
      load.type = int64;
      load.target = indices = new_register(level, int64, false);
    } else if (!by_rows) {
      indices = read(take.args[1], level, steps);
    }
    return {.kind = Kind::Take,
            .from = by_rows ? Level::Row : level,
            .takes_planes = by_rows && !changes_within_a_plane(take.args[1]),
            .part = by_columns ? LoadedPart::FirstOfEachLine : LoadedPart::All,
            .args = {indices, -1, -1, -1},
            .operand = number,
            .index_operand = index_operand,
            .element_bytes = static_cast<int>(element_size(table.dtype)),
            .immediate = take.immediate,
            .take = code_.loops->take(table.dtype)};
  }

  /// For a test of whether a column's position is its row's label. Comparing each would take three passes over int64s.
  std::optional<TileStep> mark_step(int value) const {
    const Instruction& test = instruction(value);
    if (test.opcode != Opcode::Equal || schedule_.levels[value] != Level::Element) return std::nullopt;
    auto [position, label, unused] = test.args;
    if (schedule_.levels[position] != Level::Element) std::swap(position, label);
    const Instruction& input = instruction(position);
    if (input.opcode != Opcode::Input || input.type != int64 || schedule_.levels[label] == Level::Element)
      return std::nullopt;
    const auto number = static_cast<int>(operand_of(input));
    if (!counts_columns(op_, nest_, number)) return std::nullopt;
    return TileStep{
        .kind = Kind::Mark, .from = schedule_.levels[label], .args = {own_[label], -1, -1, -1}, .operand = number};
  }

  TileStep reduce_step(const Instruction& reduction, int totals, Steps& steps) {
    return {.kind = Kind::Reduce,
            .target = totals,
            .args = {read(reduction.args[0], Level::Element, steps), -1, -1, -1},
            .opcode = reduction.opcode,
            .reduce = code_.loops->reduce(reduction.opcode, reduction.type, nest_.rows_adjacent)};
  }

  /// For the sum of `where(position == label, x, 0)`.
  std::optional<TileStep> pick_step(const Instruction& reduction, int totals, Steps& steps) {
    const Instruction& select = instruction(reduction.args[0]);
    if (reduction.opcode != Opcode::ReduceSum || select.opcode != Opcode::Select || !is_floating_point(select.type))
      return std::nullopt;
    const Instruction& otherwise = instruction(select.args[2]);
    std::optional<TileStep> step = mark_step(select.args[0]);
    if (!step || otherwise.opcode != Opcode::Constant || otherwise.immediate.real() != 0) return std::nullopt;
    step->kind = Kind::Pick;
    step->type = select.type;
    step->target = totals;
    step->args[1] = read(select.args[1], Level::Element, steps);
    return step;
  }

  bool is_single(int value, Level level) const {
    const Level from = schedule_.levels[value];
    return from == Level::Uniform || (from < level && code_.form.has_one_row);
  }

  std::optional<TileStep> dropout_step(int value, Steps& steps) {
    const std::optional<DropoutMask> mask = match_dropout_mask(schedule_.program.code, value);
    const Level level = schedule_.levels[value];
    if (!mask || !is_single(mask->salt, level) || !is_single(mask->threshold, level)) return std::nullopt;
    return TileStep{.args = {read(mask->position, level, steps), own_[mask->salt], own_[mask->threshold], -1},
                    .singles = 0b110,
                    .map = code_.loops->dropout_mask};
  }

  /// A register, and whether it has one value for the whole tile.
  using Choice = std::pair<int, bool>;

  Choice choice_of(int value, Steps& steps) {
    return is_single(value, Level::Element) ? Choice{own_[value], true}
                                            : Choice{read(value, Level::Element, steps), false};
  }

  /// The comparisons of values of `type` that a condition is made of. Many, if it has other parts.
  int comparisons_in(int condition, DType type, int most) const {
    const Instruction& test = instruction(condition);
    if (test.opcode == Opcode::Not) return comparisons_in(test.args[0], type, most);
    if ((test.opcode == Opcode::And || test.opcode == Opcode::Or) && most > 1)
      return comparisons_in(test.args[0], type, most - 1) + comparisons_in(test.args[1], type, most - 1);
    const bool compares =
        test.opcode == Opcode::Less || test.opcode == Opcode::LessEqual || test.opcode == Opcode::Equal;
    return compares && instruction(test.args[0]).type == type ? 1 : most_comparisons + 1;
  }

  /// Selects by each comparison in turn, and so needs no tile of truth values.
  Choice choose(int condition, Choice chosen, Choice otherwise, Steps& steps) {
    const Instruction& test = instruction(condition);
    const auto [first, second, unused] = test.args;
    if (test.opcode == Opcode::Not) return choose(first, otherwise, chosen, steps);
    if (test.opcode == Opcode::And) return choose(first, choose(second, chosen, otherwise, steps), otherwise, steps);
    if (test.opcode == Opcode::Or) return choose(first, chosen, choose(second, chosen, otherwise, steps), steps);
    const DType type = instruction(first).type;
    TileStep step{.kind = Kind::Choose, .type = type, .choice = code_.loops->choice(test.opcode, type)};
    const std::array all{choice_of(first, steps), choice_of(second, steps), chosen, otherwise};
    for (std::size_t i = 0; i < all.size(); ++i) {
      step.args[i] = all[i].first;
      step.singles |= all[i].second ? 1U << i : 0;
    }
    step.target = new_register(Level::Element, type, false);
    steps.push_back(step);
    return {step.target, false};
  }

  /// Such as the truth values that only `choose` has had a use for, and what only they have needed.
  void drop_unread_steps() {
    std::set<int> read;
    const auto drop_from = [&](Steps& steps) {
      Steps kept;
      for (TileStep& step : std::views::reverse(steps)) {
        const bool has_no_effect = step.kind == Kind::Compute || step.kind == Kind::Spread || step.kind == Kind::Load ||
                                   step.kind == Kind::Position || step.kind == Kind::Mark;
        if (has_no_effect && !read.contains(step.target)) continue;
        read.merge(registers_used(step));
        kept.push_back(std::move(step));
      }
      steps.assign(std::move_iterator(kept.rbegin()), std::move_iterator(kept.rend()));
    };
    drop_from(code_.finish);
    for (TileSweep& sweep : std::views::reverse(code_.sweeps)) {
      drop_from(sweep.body);
      drop_from(sweep.before);
    }
    drop_from(code_.setup);
  }

  /// `x < low || isnan(low) ? low : x` is the maximum of `low` and `x`, and likewise for the minimum.
  Instruction as_bound(const Instruction& select) const {
    if (select.opcode != Opcode::Select || instruction(select.args[0]).opcode != Opcode::Or) return select;
    const int bound = select.args[1];
    const int x = select.args[2];
    const auto is = [&](int value, Opcode opcode, int a, int b) {
      return instruction(value).opcode == opcode && instruction(value).args[0] == a && instruction(value).args[1] == b;
    };
    auto [order, nan, unused] = instruction(select.args[0]).args;
    if (instruction(order).opcode == Opcode::Not) std::swap(order, nan);
    if (instruction(nan).opcode != Opcode::Not || !is(instruction(nan).args[0], Opcode::Equal, bound, bound))
      return select;
    if (is(order, Opcode::Less, x, bound)) return {Opcode::Max, select.type, {bound, x}};
    return is(order, Opcode::Less, bound, x) ? Instruction{Opcode::Min, select.type, {bound, x}} : select;
  }

  bool is_within_softmax(int value) const {
    return std::ranges::any_of(softmaxes_, [&](const Softmax& x) { return std::ranges::count(x.between, value) > 0; });
  }

  void evaluate(int value, Steps& steps) {
    if (is_within_softmax(value)) return;
    const Instruction source = as_bound(instruction(value));
    const Level level = schedule_.levels[value];
    if (source.opcode == Opcode::Select && level == Level::Element && is_floating_point(source.type) &&
        comparisons_in(source.args[0], source.type, most_comparisons) <= most_comparisons) {
      const Choice chosen = choice_of(source.args[1], steps);
      own_[value] = choose(source.args[0], chosen, choice_of(source.args[2], steps), steps).first;
      return;
    }
    TileStep step{.kind = Kind::Immediate, .immediate = source.immediate};
    const bool makes_real = source.opcode == Opcode::Convert && is_floating_point(source.type);
    if (const std::optional<TileStep> mark = mark_step(makes_real ? source.args[0] : value)) {
      step = *mark;
    } else if (const std::optional<TileStep> mask = dropout_step(value, steps)) {
      step = *mask;
    } else if (const auto softmax = std::ranges::find(softmaxes_, value, &Softmax::result);
               softmax != softmaxes_.end()) {
      step = {.kind = Kind::Softmax,
              .args = {own_[softmax->score], -1, -1, -1},
              .softmax = softmax->takes_log ? &code_.loops->log_softmax : &code_.loops->softmax};
    } else if (source.opcode == Opcode::Input) {
      if (op_.inputs[operand_of(source)].table) return;
      step = input_step(source, level);
    } else if (source.opcode == Opcode::Take) {
      step = take_step(source, level, steps);
    } else if (source.opcode != Opcode::Constant) {
      const std::span<const int> values = arguments(source);
      const DType argument = instruction(values.back()).type;
      unsigned single = 0;
      for (std::size_t i = 0; i < values.size() && level != Level::Uniform; ++i)
        single |= is_single(values[i], level) ? 1U << i : 0;
      step.map = single != 0 ? code_.loops->map_with_singles(source.opcode, argument, single) : nullptr;
      step.opcode = source.opcode;
      step.singles = step.map != nullptr ? single : 0;
      for (std::size_t i = 0; i < values.size(); ++i) {
        step.args[i] = has_axis(step.singles, i) ? own_[values[i]] : read(values[i], level, steps);
      }
      step.kind = source.opcode == Opcode::CheckIndex ? Kind::CheckIndex : Kind::Compute;
      if (step.map == nullptr) step.map = code_.loops->map(source, argument);
    }
    step.type = source.type;
    step.target = own_[value] = new_register(level, source.type, level != Level::Element);
    steps.push_back(step);
  }

  void store(std::size_t output, Level level, Steps& steps) {
    const int held = read(schedule_.program.outputs[output], level, steps);
    const DType dtype = op_.outputs[output].dtype;
    steps.push_back({.kind = Kind::Store,
                     .type = dtype,
                     .args = {held, -1, -1, -1},
                     .operand = static_cast<int>(op_.inputs.size() + output),
                     .element_bytes = static_cast<int>(element_size(dtype)),
                     .copy = code_.loops->store(dtype)});
  }

  void translate(const Sweep& sweep, TileSweep& tiles, Steps& after) {
    for (std::size_t value = 0; value < spread_.size(); ++value) {
      if (schedule_.levels[value] == Level::Row) spread_[value] = -1;
    }
    for (const int value : sweep.row_code) evaluate(value, tiles.before);
    const std::vector<MomentSums> moments = find_moment_sums(schedule_, sweep, nest_);
    std::set<int> within_moments;
    for (const MomentSums& each : moments) {
      within_moments.insert(each.between.begin(), each.between.end());
      within_moments.insert({each.sum, each.sum_of_squares});
    }
    for (const int value : sweep.element_code) {
      if (!within_moments.contains(value)) evaluate(value, tiles.body);
    }
    for (const int value : sweep.reductions) {
      if (is_within_softmax(value)) continue;
      const Instruction& source = instruction(value);
      const DType wide = source.type == float32 ? float64 : source.type;
      const int totals = own_[value] = new_register(Level::Row, wide, true);
      tiles.totals.push_back({code_.reductions++, totals, identity_of(source.opcode, wide), code_.loops->load(int64),
                              code_.loops->reduce(source.opcode, wide, true)});
      if (within_moments.contains(value)) continue;
      const std::optional<TileStep> pick = pick_step(source, totals, tiles.body);
      tiles.body.push_back(pick ? *pick : reduce_step(source, totals, tiles.body));
      if (wide == source.type) continue;
      own_[value] = new_register(Level::Row, float32, true);
      after.push_back({.target = own_[value],
                       .args = {totals, -1, -1, -1},
                       .map = code_.loops->map({Opcode::Convert, float32}, float64)});
    }
    for (const MomentSums& each : moments) {
      tiles.body.push_back({.kind = Kind::Moments,
                            .target = own_[each.sum],
                            .args = {own_[each.terms], own_[each.origin], own_[each.sum_of_squares], -1}});
    }
    if (!sweep.stores) return;
    for (const std::size_t output : schedule_.element_outputs) store(output, Level::Element, tiles.body);
    write_in_place(tiles.body);
  }

  /// Lets the step that computes an output write it directly. An output may be an input's memory, so the step lists the
  /// inputs that are still to be read, and a store must not read an input that another has overwritten.
  void write_in_place(Steps& body) {
    std::vector<TileStep*> loads(registers_.size());
    for (TileSweep& sweep : code_.sweeps) {
      for (TileStep& step : sweep.body) {
        if (step.kind == Kind::Load) loads[step.target] = &step;
      }
    }
    std::vector<const TileStep*> stores(registers_.size());
    std::uint64_t read_later = 0;
    for (TileStep& step : std::views::reverse(body)) {
      if (step.kind == Kind::Store) {
        if (stores[step.args[0]] == nullptr) stores[step.args[0]] = &step;
        if (loads[step.args[0]] != nullptr && schedule_.element_outputs.size() > 1)
          loads[step.args[0]]->in_place = false;
        continue;
      }
      if (const TileStep* store = stores[step.target];
          store != nullptr && (step.kind == Kind::Compute || step.kind == Kind::Choose || step.kind == Kind::Softmax)) {
        step.in_place = step.type == store->type && step.type != bool_;
        step.operand = store->operand;
        step.element_bytes = store->element_bytes;
        step.read_later = read_later;
      }
      if (step.kind == Kind::Load) read_later |= std::uint64_t{1} << step.operand;
      for (const int argument : registers_used(step)) {
        if (loads[argument] != nullptr) read_later |= std::uint64_t{1} << loads[argument]->operand;
      }
    }
  }

  void find_carried() {
    std::set<int> read_later;
    for (std::size_t sweep = code_.sweeps.size(); sweep-- > 0;) {
      for (TileStep& step : code_.sweeps[sweep].body) {
        if (!read_later.contains(step.target) || registers_[step.target].level != Level::Element) continue;
        code_.carried.push_back({step.target, sweep});
        step.is_kept = false;
      }
      for (const TileStep& step : code_.sweeps[sweep].body) read_later.merge(registers_used(step));
    }
  }

  int new_slot(int for_register) {
    code_.slot_levels.push_back(registers_[for_register].level);
    code_.slot_bytes.push_back(registers_[for_register].bytes);
    return static_cast<int>(code_.slot_bytes.size()) - 1;
  }

  void assign_slots() {
    code_.slot_of.resize(registers_.size());
    std::vector<const TileStep*> last_use(registers_.size());
    for (int i = 0; i < std::ssize(registers_); ++i) {
      if (registers_[i].lasting) code_.slot_of[i] = new_slot(i);
    }
    for (const TileSweep& sweep : code_.sweeps) {
      for (const TileStep& step : sweep.body) {
        for (const int argument : registers_used(step)) last_use[argument] = &step;
      }
    }
    std::vector<int> unused;
    const auto take_slot = [&](int held) {
      const auto fits =
          std::ranges::find(unused, registers_[held].bytes, [&](int slot) { return code_.slot_bytes[slot]; });
      code_.slot_of[held] = fits == unused.end() ? new_slot(held) : *fits;
      std::erase(unused, code_.slot_of[held]);
    };
    for (const TileSweep& sweep : code_.sweeps) {
      std::set<int> kept;
      for (const TileStep& step : sweep.body) {
        if (!step.is_kept) continue;
        kept.insert(step.target);
        take_slot(step.target);
      }
      for (const TileStep& step : sweep.body) {
        if (step.target >= 0 && !registers_[step.target].lasting && !step.is_kept) take_slot(step.target);
        for (const int argument : registers_used(step)) {
          if (registers_[argument].lasting || kept.contains(argument) || last_use[argument] != &step) continue;
          unused.push_back(code_.slot_of[argument]);
        }
      }
      for (const int held : kept) unused.push_back(code_.slot_of[held]);
    }
  }

  TileCode& code_;
  const Op& op_;
  const LoopNest& nest_;
  const Schedule& schedule_;
  std::vector<Softmax> softmaxes_;
  std::vector<Register> registers_;
  std::vector<int> own_;     ///< For each value, its register at its own level.
  std::vector<int> spread_;  ///< And the one that repeats it over a tile.
};

}  // namespace

TileCode::TileCode(const Op& op, const LoopNest& nest, const Schedule& schedule, TileForm tile_form)
    : loops(&vector_loops()), form(tile_form) {
  Translator(*this, op, nest, schedule).run();
}

}  // namespace tenon::detail::cpu
