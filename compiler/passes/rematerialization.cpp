// Once programs are merged, a large value often costs more to store and read than to compute again from what its
// readers load anyway: a norm's output from its input and statistics, or an activation's gradient.

#include "compiler/cost_model.hpp"
#include "compiler/lineage.hpp"
#include "compiler/passes/fusion.hpp"
#include "compiler/passes/passes.hpp"

#include <algorithm>

namespace tenon::detail {
namespace {

/// The map that gives one output of a program from its inputs and its other outputs.
class OutputSlice {
 public:
  OutputSlice(const Step& step, std::size_t output)
      : step_(step), output_(output), copies_(step.program->code.size(), -1) {}

  /// Nothing if it needs a reduction that is not stored, or checks an index.
  std::optional<Step> map() {
    const int value = copy(step_.program->outputs[output_]);
    if (!is_possible_) return {};
    Step slice = step_;
    slice.inputs = inputs_;
    slice.outputs = {step_.outputs[output_]};
    slice.become_program(builder_.finish({&value, 1}), OpKind::Map);
    return slice;
  }

 private:
  int read(const Access& operand, DType type) {
    inputs_.push_back(operand);
    return builder_.input(inputs_.size() - 1, type);
  }

  /// The other output that holds exactly this value.
  const Access* stored(int value) const {
    const Program& program = *step_.program;
    const Instruction& instruction = program.code[value];
    for (std::size_t i = 0; i < step_.outputs.size(); ++i) {
      const Access& output = step_.outputs[i];
      const bool is_exact = program.outputs[i] == value && output.dtype == instruction.type;
      const bool is_rounded = instruction.opcode == Opcode::Narrow && program.outputs[i] == instruction.args[0] &&
                              instruction.immediate.integer == static_cast<std::int64_t>(output.dtype);
      if (i != output_ && !output.table && (is_exact || is_rounded)) return &output;
    }
    return nullptr;
  }

  int copy(int value) {
    if (copies_[value] >= 0) return copies_[value];
    Instruction instruction = step_.program->code[value];
    if (instruction.opcode == Opcode::Input)
      return copies_[value] = read(step_.inputs[operand_of(instruction)], instruction.type);
    if (const Access* output = stored(value)) return copies_[value] = read(*output, instruction.type);
    is_possible_ &= !backend::is_reduction(instruction.opcode) && instruction.opcode != Opcode::CheckIndex;
    for (int i = 0; i < backend::arity(instruction.opcode); ++i) instruction.args[i] = copy(instruction.args[i]);
    return copies_[value] = builder_.add(instruction);
  }

  const Step& step_;
  std::size_t output_;
  std::vector<int> copies_;
  std::vector<Access> inputs_;
  ProgramBuilder builder_;
  bool is_possible_ = true;
};

class Rematerializer {
 public:
  explicit Rematerializer(Graph& graph) : graph_(graph), users_(graph.users()) {}

  void run() {
    for (int position = 0; position < std::ssize(graph_.steps); ++position) {
      const Step& step = graph_.steps[position];
      for (std::size_t output = step.outputs.size(); may_change(step) && output-- > 0;) try_to_drop(position, output);
    }
    erase_emptied_steps(graph_);
  }

 private:
  static bool may_change(const Step& step) { return step.is_program() && step.fusion_limit == FusionLimit::Any; }

  /// Whether what `slice` reads at `position` is still there for `reader`, without holding more memory than it frees.
  bool can_wait(const Step& slice, int position, int reader) const {
    std::int64_t held = -slice.outputs[0].byte_extent().size();
    for (const Access& input : slice.inputs) {
      if (input.buffer < 0) continue;
      const Step& maker = graph_.steps[position];
      const bool is_overwritten =
          maker.writes_to(input.buffer) && std::ranges::count(maker.inputs, input.buffer, &Access::buffer) > 0;
      const auto writes_between = [&](int user) {
        return user > position && user <= reader && graph_.steps[user].writes_to(input.buffer);
      };
      if (is_overwritten || std::ranges::any_of(users_[input.buffer], writes_between)) return false;
      if (graph_.is_temporary(input) && users_[input.buffer].back() < reader) held += input.byte_extent().size();
    }
    return held <= Graph::negligible_bytes || reader - position <= Graph::nearby_steps;
  }

  std::optional<Step> computing_itself(const Step& slice, int position, int reader) const {
    const Step& step = graph_.steps[reader];
    const int buffer = slice.outputs[0].buffer;
    if (!may_change(step) || !step.runs_beside(slice) || step.writes_to(buffer) || !can_wait(slice, position, reader))
      return {};
    if (std::ranges::count(step.inputs, buffer, &Access::buffer) != 1) return {};
    return inlined_at(slice, step, *std::ranges::find(step.inputs, buffer, &Access::buffer));
  }

  void replace(int position, Step step) {
    for_each_access(graph_.steps[position],
                    [&](const Access& x, bool /*writes*/) { std::erase(users_[x.buffer], position); });
    for_each_access(step, [&](const Access& x, bool /*writes*/) {
      std::vector<int>& users = users_[x.buffer];
      if (!std::ranges::binary_search(users, position))
        users.insert(std::ranges::upper_bound(users, position), position);
    });
    graph_.steps[position] = std::move(step);
  }

  void try_to_drop(int position, std::size_t output) {
    const Step& step = graph_.steps[position];
    const Access value = step.outputs[output];
    if (!graph_.has_large_temporary({value}) || value.shape != step.shape || !graph_.fills_buffer(value)) return;
    if (users_[value.buffer].front() != position || (step.outputs.size() == 1 && step.checks_indices())) return;
    const std::optional<Step> slice = OutputSlice(step, output).map();
    if (!slice) return;

    // A longer program also takes more registers, which the model does not see.
    constexpr double doubt = 1.05;
    const CostModel model(step);
    Step rest = step;
    drop_outputs(rest, [&](const Access& x) { return x == value; });
    double gain = model.seconds(step) - (step.outputs.size() > 1 ? model.seconds(rest) : 0);
    const std::vector readers(users_[value.buffer].begin() + 1, users_[value.buffer].end());
    std::vector<Step> joints;
    for (const int reader : readers) {
      std::optional<Step> joint = computing_itself(*slice, position, reader);
      if (!joint) return;
      gain += model.seconds(graph_.steps[reader]) - doubt * model.seconds(*joint);
      joints.push_back(std::move(*joint));
    }
    if (gain <= 0) return;
    for (std::size_t i = 0; i < readers.size(); ++i) replace(readers[i], std::move(joints[i]));
    replace(position, step.outputs.size() > 1 ? std::move(rest) : Step());
  }

  Graph& graph_;
  std::vector<std::vector<int>> users_;
};

}  // namespace

void recompute_in_readers(Graph& graph) { Rematerializer(graph).run(); }

}  // namespace tenon::detail
