#pragma once

// Building and inspecting programs of the scalar IR.

#include <tenon/backend/program.hpp>

#include <memory>
#include <span>
#include <vector>

namespace tenon::detail {

using backend::Instruction;
using backend::Opcode;
using backend::Program;
using backend::Word;

/// Writes a program, sharing repeated instructions. A value is the position of its instruction.
class ProgramBuilder {
 public:
  int add(const Instruction& instruction);
  /// Operand number `operand`, converted to the register type `type`.
  int input(std::size_t operand, DType type);
  int constant(Scalar value, DType type);
  int convert(int value, DType type);
  /// What storing `value` as `dtype` and loading it again gives.
  int through(int value, DType dtype);
  DType type(int value) const { return code_[static_cast<std::size_t>(value)].type; }

  /// Appends `program`, reading its operands from `inputs` if there are any, and returns its outputs.
  std::vector<int> splice(const Program& program, std::span<const int> inputs = {});

  /// Drops whatever neither the outputs nor an index check needs.
  std::shared_ptr<Program> finish(std::span<const int> outputs) const;

 private:
  std::vector<Instruction> code_;
};

/// The values that an instruction reads.
inline std::span<const int> arguments(const Instruction& instruction) noexcept {
  return {instruction.args.data(), static_cast<std::size_t>(backend::arity(instruction.opcode))};
}

/// Whether it can report an `IndexError`, which is an effect even if nothing uses its value.
inline bool checks_index(const Instruction& instruction) noexcept {
  return instruction.opcode == Opcode::CheckIndex ||
         traits_of(instruction.opcode).category == backend::OpcodeClass::Indexing;
}

/// The operand that an `Input` reads.
inline std::size_t operand_of(const Instruction& input) noexcept {
  return static_cast<std::size_t>(input.immediate.integer);
}

/// Renumbers the operands that `program` reads from 0 up, and returns their old numbers.
std::vector<std::size_t> compact_inputs(Program& program);

bool contains(const Program& program, Opcode opcode) noexcept;

/// For each point, in the units of `OpcodeTraits::cost`.
int operations_of(const Program& program) noexcept;

/// For each value, how often it is an argument or an output.
std::vector<int> read_counts(const Program& program);

/// For each value, the longest chain of reductions that it depends on.
std::vector<int> reduction_depths(const Program& program);
int reduction_depth(const Program& program);

}  // namespace tenon::detail
