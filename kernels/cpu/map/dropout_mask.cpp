// Matches `threshold <= hashed_bits(salt, position)`, from the result back.

#include "kernels/cpu/map/dropout_mask.hpp"

#include "kernels/ir/position_hash.hpp"

namespace tenon::detail::cpu {

std::optional<DropoutMask> match_dropout_mask(const std::vector<Instruction>& code, int value) {
  using enum Opcode;
  if (code[value].opcode != LessEqual) return {};
  // Each of these takes a step back, and gives -1 from the first mismatch on.
  const auto argument = [&](int of, Opcode opcode, int which) {
    return of >= 0 && code[of].opcode == opcode && code[of].type == int64 ? code[of].args[which] : -1;
  };
  const auto before = [&](int of, Opcode opcode, std::int64_t constant) {
    const int other = argument(of, opcode, 1);
    const bool matches = other >= 0 && code[other].opcode == Constant && code[other].immediate.integer == constant;
    return matches ? code[of].args[0] : -1;
  };
  const auto unfolded = [&](int of, int count) {
    const int bits = argument(of, BitXor, 0);
    return before(argument(of, BitXor, 1), ShiftRight, count) == bits ? bits : -1;
  };
  namespace hash = position_hash;
  const int product = before(code[value].args[1], BitAnd, UINT32_MAX);
  const int salted = before(unfolded(before(product, Mul, hash::second_factor), hash::second_fold), BitAnd, UINT32_MAX);
  const int start = unfolded(before(argument(salted, Add, 0), Mul, hash::first_factor), hash::first_fold);
  const int sequence = before(start, ShiftRight, 32);
  const int position = before(argument(sequence, Add, 0), Mul, hash::golden_ratio);
  const int salt = argument(sequence, Add, 1);
  if (position < 0 || salt != argument(salted, Add, 1)) return {};
  return DropoutMask{position, salt, code[value].args[0]};
}

}  // namespace tenon::detail::cpu
