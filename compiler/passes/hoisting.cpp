// An activation's backward works out its slope from the saved input, and repeats most of the forward's arithmetic.
// The forward can save the slope instead, in the same memory.

#include "compiler/passes/fusion.hpp"
#include "compiler/passes/passes.hpp"

#include <algorithm>

namespace tenon::detail {
namespace {

bool may_change(const Step& step) {
  return step.device->is_host() && step.fusion_limit == FusionLimit::Any &&
         (step.is_program() || has_epilogue(step.kind));
}

/// The value that needs only the operand and constants, and that is all that the rest takes from the operand; or -1.
int sole_use(const Program& program, std::size_t operand) {
  enum Needs : std::uint8_t { Nothing, Operand, More };
  std::vector<Needs> needs;
  std::vector<int> uses = program.outputs;
  for (const Instruction& instruction : program.code) {
    Needs own = backend::is_reduction(instruction.opcode) || checks_index(instruction) ? More : Nothing;
    if (instruction.opcode == Opcode::Input) own = operand_of(instruction) == operand ? Operand : More;
    for (const int argument : arguments(instruction)) own = std::max(own, needs[argument]);
    if (own == More) std::ranges::copy(arguments(instruction), std::back_inserter(uses));
    needs.push_back(own);
  }
  std::erase_if(uses, [&](int value) { return needs[value] != Operand; });
  return !uses.empty() && std::ranges::count(uses, uses[0]) == std::ssize(uses) ? uses[0] : -1;
}

struct SplitReader {
  std::shared_ptr<Program> function;  ///< Of the saved value, which is its only operand.
  std::shared_ptr<Program> rest;      ///< It reads that function's value where it read the saved one.
};

std::optional<SplitReader> split_reader(const Step& step, const Access& saved) {
  if (!may_change(step) || step.writes_to(saved.buffer)) return {};
  if (std::ranges::count(step.inputs, saved.buffer, &Access::buffer) != 1) return {};
  const auto input = std::ranges::find(step.inputs, saved.buffer, &Access::buffer);
  // An epilogue has one operand for the two factors.
  const std::int64_t operand = input - step.inputs.begin() - (has_epilogue(step.kind) ? 1 : 0);
  if (input->table || input->dtype != saved.dtype || (has_epilogue(step.kind) && operand < 1)) return {};
  Program program = *step.program;
  const int use = sole_use(program, operand);
  if (use < 0 || program.code[use].type != saved.dtype || program.code[use].opcode == Opcode::Input) return {};

  ProgramBuilder before;
  Program part;
  part.code.assign(program.code.begin(), program.code.begin() + use + 1);
  part.outputs = {use};
  const std::shared_ptr<Program> function = before.finish(before.splice(part));
  if (compact_inputs(*function).size() != 1 || std::ranges::any_of(function->code, checks_index)) return {};
  program.code[use] = {Opcode::Input, saved.dtype, {}, {operand}};
  ProgramBuilder after;
  return SplitReader{function, after.finish(after.splice(program))};
}

void try_to_hoist(std::span<Step* const> steps, std::span<const int> users, std::size_t output) {
  Step& writer = *steps[users[0]];
  const Access& saved = writer.outputs[output];
  std::vector<SplitReader> readers;
  for (const int user : users.subspan(1)) {
    std::optional<SplitReader> reader = split_reader(*steps[user], saved);
    if (!reader || (!readers.empty() && reader->function->code != readers[0].function->code)) return;
    readers.push_back(std::move(*reader));
  }
  ProgramBuilder builder;
  std::vector<int> values = builder.splice(*writer.program);
  values[output] = builder.splice(*readers[0].function, std::array{builder.convert(values[output], saved.dtype)})[0];
  std::shared_ptr<Program> longer = builder.finish(values);
  const int added = operations_of(*longer) - operations_of(*writer.program);
  if (added >= std::ssize(readers) * operations_of(*readers[0].function)) return;
  writer.set_program(intern(std::move(longer)));
  for (std::size_t i = 0; i < readers.size(); ++i) steps[users[i + 1]]->set_program(intern(std::move(readers[i].rest)));
}

}  // namespace

void hoist_into_writers(Graph& graph) {
  // A chain's members count as steps, with the values that pass between them.
  std::vector<Step*> steps;
  std::vector<std::vector<int>> users(graph.buffers.size());
  for (Step& whole : graph.steps) {
    for (Step& step : whole.is_group() ? std::span(whole.members) : std::span(&whole, 1)) {
      for_each_access(step, [&](const Access& access, bool /*writes*/) {
        std::vector<int>& known = users[access.buffer];
        if (known.empty() || known.back() != std::ssize(steps)) known.push_back(static_cast<int>(steps.size()));
      });
      steps.push_back(&step);
    }
  }
  for (int position = 0; position < std::ssize(steps); ++position) {
    const Step& step = *steps[position];
    for (std::size_t output = 0; may_change(step) && output < step.outputs.size(); ++output) {
      const Access& saved = step.outputs[output];
      const std::vector<int>& all = users[saved.buffer];
      if (!graph.is_temporary(saved) || saved.table || saved.shape != step.shape || all.size() < 2) continue;
      int mentions = 0;
      for_each_access(step, [&](const Access& x, bool /*writes*/) { mentions += x.buffer == saved.buffer ? 1 : 0; });
      if (all[0] == position && mentions == 1) try_to_hoist(steps, all, output);
    }
  }
}

}  // namespace tenon::detail
