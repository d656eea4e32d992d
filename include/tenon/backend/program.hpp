#pragma once

#include <tenon/dtype.hpp>

#include <array>
#include <bit>
#include <cstdint>
#include <memory>
#include <vector>

namespace tenon::backend {

/// Eight bytes that hold an address, an integer or a double; the descriptor says which.
struct Word {
  std::int64_t integer = 0;

  static Word of(double real) noexcept { return {std::bit_cast<std::int64_t>(real)}; }
  static Word of(const void* address) noexcept { return {std::bit_cast<std::int64_t>(address)}; }
  double real() const noexcept { return std::bit_cast<double>(integer); }
  template <class T = std::byte>
  T* pointer() const noexcept {
    return std::bit_cast<T*>(integer);
  }
  friend bool operator==(Word, Word) = default;
};

/// The scalar IR. Opcodes are only ever appended, and a backend refuses those that it does not know.
enum class Opcode : std::uint8_t {
  Input,     ///< Operand number `immediate`, converted to the instruction's type.
  Constant,  ///< `immediate`: a double for the floating types, else an integer.

  Convert,  ///< To the instruction's type. A real that int64 cannot hold gives the lowest int64.
  Narrow,   ///< The value that storing as dtype `immediate` and loading again would give.
  Not,
  Neg,
  Abs,
  Floor,
  Ceil,
  Round,  ///< Halves go to the even neighbour.
  Sqrt,
  Exp,
  Expm1,
  Log,
  Log1p,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Tanh,
  Erf,

  ReduceSum,  ///< Each reduction runs over the op's reduced axes, and every element of the row sees its result.
  ReduceProd,
  ReduceMin,
  ReduceMax,

  Add,  ///< Integers wrap.
  Sub,
  Mul,
  Div,  ///< Integers truncate, and give 0 for a zero divisor.
  Mod,  ///< With the sign of the dividend; 0 for an integer zero divisor.
  Pow,
  Atan2,
  Min,  ///< `Min`, `Max` and their reductions keep NaN.
  Max,
  Less,
  LessEqual,
  Equal,
  And,
  Or,
  ShiftRight,  ///< Logical, by 0 to 63 bits.
  CheckIndex,  ///< The first argument; reports an `IndexError` unless it lies in [0, second).

  Select,  ///< Condition, then, else.
  Philox,  ///< The low 64 bits of Philox4x32-10 for a key, the counter's low half and its high half.
};

constexpr int arity(Opcode opcode) noexcept {
  if (opcode < Opcode::Convert) return 0;
  if (opcode < Opcode::Add) return 1;
  return opcode < Opcode::Select ? 2 : 3;
}

constexpr bool is_reduction(Opcode opcode) noexcept {
  return opcode >= Opcode::ReduceSum && opcode <= Opcode::ReduceMax;
}

/// The type that a dtype's values have inside a program: `bool_`, `int64`, `float32` or `float64`.
constexpr DType register_type(DType dtype) noexcept {
  if (dtype == bool_ || dtype == float64) return dtype;
  return is_floating_point(dtype) ? float32 : int64;
}

struct Instruction {
  Opcode opcode = Opcode::Constant;
  DType type = float32;       ///< The register type of the result.
  std::array<int, 3> args{};  ///< Positions of earlier instructions.
  Word immediate{};

  friend bool operator==(const Instruction&, const Instruction&) = default;
};

/// Straight-line code that runs once for each element. Immutable once shared.
struct Program : std::enable_shared_from_this<Program> {
  std::vector<Instruction> code;
  std::vector<int> outputs;  ///< For each output operand, the instruction to store, converted to its dtype.
};

}  // namespace tenon::backend
