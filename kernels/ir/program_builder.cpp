// Adds instructions without repeating any, and drops those that no output needs.

#include "kernels/ir/program_builder.hpp"

#include <algorithm>

namespace tenon::detail {

int ProgramBuilder::add(const Instruction& instruction) {
  int position = 0;  // An equal one comes after its arguments.
  for (const int argument : arguments(instruction)) position = std::max(position, argument + 1);
  for (; position < std::ssize(code_); ++position) {
    const Instruction& known = code_[position];
    if (known.opcode == instruction.opcode && known.immediate == instruction.immediate && known == instruction)
      return position;
  }
  code_.push_back(instruction);
  return position;
}

int ProgramBuilder::input(std::size_t operand, DType type) {
  return add({Opcode::Input, type, {}, {static_cast<std::int64_t>(operand)}});
}

int ProgramBuilder::constant(Scalar value, DType type) {
  if (type == bool_) return add({Opcode::Constant, type, {}, {value.to<bool>() ? 1 : 0}});
  return add(
      {Opcode::Constant, type, {}, type == int64 ? Word{value.to<std::int64_t>()} : Word::of(value.to<double>())});
}

int ProgramBuilder::convert(int value, DType type) {
  return this->type(value) == type ? value : add({Opcode::Convert, type, {value}});
}

int ProgramBuilder::through(int value, DType dtype) {
  const DType held = backend::register_type(dtype);
  value = convert(value, held);
  return held == dtype ? value : add({Opcode::Narrow, held, {value}, {static_cast<std::int64_t>(dtype)}});
}

std::vector<int> ProgramBuilder::splice(const Program& program, std::span<const int> inputs) {
  std::vector<int> values;
  values.reserve(program.code.size());
  code_.reserve(code_.size() + program.code.size());
  for (Instruction instruction : program.code) {
    for (int i = 0; i < backend::arity(instruction.opcode); ++i) instruction.args[i] = values[instruction.args[i]];
    const bool reads = instruction.opcode == Opcode::Input && !inputs.empty();
    values.push_back(reads ? convert(inputs[instruction.immediate.integer], instruction.type) : add(instruction));
  }
  std::vector<int> outputs = program.outputs;
  for (int& output : outputs) output = values[output];
  return outputs;
}

std::shared_ptr<Program> ProgramBuilder::finish(std::span<const int> outputs) const {
  std::vector<bool> live(code_.size());
  for (const int output : outputs) live[output] = true;
  for (std::size_t value = code_.size(); value-- > 0;) {
    if (checks_index(code_[value])) live[value] = true;
    if (!live[value]) continue;
    for (const int argument : arguments(code_[value])) live[argument] = true;
  }

  auto program = std::make_shared<Program>();
  program->code.reserve(code_.size());
  std::vector<int> renumbered(code_.size());
  for (std::size_t value = 0; value < code_.size(); ++value) {
    if (!live[value]) continue;
    renumbered[value] = static_cast<int>(program->code.size());
    Instruction& kept = program->code.emplace_back(code_[value]);
    for (int i = 0; i < backend::arity(kept.opcode); ++i) kept.args[i] = renumbered[kept.args[i]];
  }
  for (const int output : outputs) program->outputs.push_back(renumbered[output]);
  return program;
}

std::vector<std::size_t> compact_inputs(Program& program) {
  std::vector<std::size_t> used;
  for (Instruction& instruction : program.code) {
    if (instruction.opcode != Opcode::Input) continue;
    const auto operand = static_cast<std::size_t>(instruction.immediate.integer);
    instruction.immediate.integer = std::ranges::find(used, operand) - used.begin();
    if (instruction.immediate.integer == std::ssize(used)) used.push_back(operand);
  }
  return used;
}

std::vector<int> read_counts(const Program& program) {
  std::vector<int> reads(program.code.size());
  for (const int output : program.outputs) ++reads[output];
  for (const Instruction& instruction : program.code) {
    for (const int value : arguments(instruction)) ++reads[value];
  }
  return reads;
}

int operations_of(const Program& program) noexcept {
  int operations = 0;
  for (const Instruction& instruction : program.code) operations += traits_of(instruction.opcode).cost;
  return operations;
}

bool contains(const Program& program, Opcode opcode) noexcept {
  return std::ranges::find(program.code, opcode, &Instruction::opcode) != program.code.end();
}

std::vector<int> reduction_depths(const Program& program) {
  std::vector<int> depths;
  depths.reserve(program.code.size());
  for (const Instruction& instruction : program.code) {
    int depth = 0;
    for (const int argument : arguments(instruction)) depth = std::max(depth, depths[argument]);
    depths.push_back(depth + (backend::is_reduction(instruction.opcode) ? 1 : 0));
  }
  return depths;
}

int reduction_depth(const Program& program) {
  const std::vector<int> depths = reduction_depths(program);
  return depths.empty() ? 0 : std::ranges::max(depths);
}

}  // namespace tenon::detail
