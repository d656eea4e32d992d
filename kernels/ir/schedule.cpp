// Assigns each instruction to a loop level, and to a pass over the row.

#include "kernels/ir/schedule.hpp"

#include "core/fail.hpp"

#include <algorithm>

namespace tenon::detail {
namespace {

std::vector<Level> value_levels(const Program& program, const LoopNest& nest) {
  std::vector<Level> levels;
  for (const Instruction& instruction : program.code) {
    Level level = Level::Uniform;
    for (const int argument : arguments(instruction)) level = std::max(level, levels[argument]);
    if (backend::is_reduction(instruction.opcode)) level = Level::Row;
    if (instruction.opcode == Opcode::Put || instruction.opcode == Opcode::PutAdd) level = Level::Element;
    if (instruction.opcode == Opcode::Input) {
      if (nest.rows.moves(operand_of(instruction))) level = Level::Row;
      if (nest.columns.moves(operand_of(instruction))) level = Level::Element;
    }
    levels.push_back(level);
  }
  return levels;
}

/// The per-element values that `roots` need and that are not `ready`, in program order.
std::vector<int> element_code_for(const Schedule& schedule, const std::vector<int>& roots,
                                  const std::vector<bool>& ready) {
  std::vector<bool> needed(ready.size());
  for (const int root : roots) needed[root] = true;
  std::vector<int> code;
  for (int value = static_cast<int>(ready.size()) - 1; value >= 0; --value) {
    if (!needed[value] || ready[value] || schedule.levels[value] != Level::Element) continue;
    code.push_back(value);
    for (const int argument : arguments(schedule.program.code[value])) needed[argument] = true;
  }
  std::ranges::reverse(code);
  return code;
}

}  // namespace

Program with_explicit_conversions(const Op& op) {
  ProgramBuilder builder;
  std::vector<int> inputs(op.inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    inputs[i] = builder.input(i, backend::register_type(op.inputs[i].dtype));
  }
  std::vector<int> outputs = builder.splice(*op.program, inputs);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    outputs[i] = builder.convert(outputs[i], backend::register_type(op.outputs[i].dtype));
  }
  return *builder.finish(outputs);
}

Schedule::Schedule(const Op& op, const LoopNest& nest, bool keep_elements)
    : program(with_explicit_conversions(op)), levels(value_levels(program, nest)) {
  const std::vector<int> depths = reduction_depths(program);
  int sweep_count = std::max(reduction_depth(program), 1);
  std::vector<int> last_roots;
  for (std::size_t i = 0; i < op.outputs.size(); ++i) {
    const bool per_element = op.outputs[i].table || nest.columns.moves(op.inputs.size() + i);
    (per_element ? element_outputs : row_outputs).push_back(i);
    if (per_element) last_roots.push_back(program.outputs[i]);
  }
  for (int value = 0; value < std::ssize(levels); ++value) {
    if (checks_index(program.code[value]) && levels[value] == Level::Element) last_roots.push_back(value);
  }
  for (const int root : last_roots) sweep_count = std::max(sweep_count, depths[root] + 1);

  sweeps.resize(sweep_count);
  sweeps.back().stores = true;
  for (int value = 0; value < std::ssize(levels); ++value) {
    if (backend::is_reduction(program.code[value].opcode)) {
      sweeps[depths[value] - 1].reductions.push_back(value);
    } else if (levels[value] == Level::Uniform) {
      uniform_code.push_back(value);
    } else if (levels[value] == Level::Row) {
      (depths[value] < sweep_count ? sweeps[depths[value]].row_code : final_code).push_back(value);
    }
  }

  std::vector<bool> ready(levels.size());
  for (Sweep& sweep : sweeps) {
    std::vector<int> roots = sweep.stores ? last_roots : std::vector<int>();
    for (const int reduction : sweep.reductions) roots.push_back(program.code[reduction].args[0]);
    sweep.element_code = element_code_for(*this, roots, ready);
    for (const int value : sweep.element_code) ready[value] = keep_elements;
  }
}

std::string program_refusal(const Op& op) {
  constexpr std::size_t longest = 1000;
  if (op.program->code.size() > longest) return text("the program is longer than {} instructions", longest);
  for (const Instruction& instruction : op.program->code) {
    if (traits_of(instruction.opcode).category == backend::OpcodeClass::Unknown)
      return text("unknown opcode {}", static_cast<int>(instruction.opcode));
  }
  return {};
}

bool has_few_long_rows(const LoopNest& nest, const Schedule& schedule, std::int64_t workers) {
  constexpr std::int64_t long_row = 1 << 18;
  return !schedule.splittable() && nest.rows.count() < workers && nest.columns.count() > long_row;
}

}  // namespace tenon::detail
