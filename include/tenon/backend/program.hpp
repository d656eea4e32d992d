#pragma once

// The scalar IR in which maps and reductions reach a backend.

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

  BitAnd,
  BitOr,
  BitXor,
  ShiftLeft,  ///< By 0 to 63 bits.
  Exp2,
  Log2,
  Log10,
  Asinh,
  Acosh,
  Atanh,
  Hypot,
  Erfc,
  Lgamma,  ///< Of the gamma function's magnitude.

  // Each of these checks its second argument, an index, against the `TableAxis` of an operand. `immediate` is the
  // address of the op's name, for the error.
  Take,    ///< The element at that index of the table whose `Input` is the first argument.
  Put,     ///< Only as an output, which is a table: stores the first argument at that index.
  PutAdd,  ///< `Put`, but adds to what is there, in any order.
};

/// What types an opcode takes and gives.
enum class OpcodeClass : std::uint8_t {
  Unknown,     ///< It is from a later release.
  Transfer,    ///< Reads or converts a value.
  Arithmetic,  ///< On numbers of one type.
  Rounding,    ///< From a real to a whole real.
  Real,        ///< On reals only.
  Integer,     ///< On int64 only.
  Comparison,  ///< From numbers to a bool.
  Logic,       ///< On bools.
  Reduction,
  Indexing,  ///< On a value of any type, and an int64.
};

struct OpcodeTraits {
  OpcodeClass category = OpcodeClass::Unknown;
  int arity = 0;
  int cost = 0;  ///< Roughly, in additions.
};

/// The table of opcodes. It is a switch so that the compiler reports a missing row, and is always inlined since
/// the passes read one field of it for every instruction.
[[gnu::always_inline]] constexpr OpcodeTraits traits_of(Opcode opcode) noexcept {
  using enum Opcode;
  using enum OpcodeClass;
  // clang-format off
  switch (opcode) {
    case Input: case Constant:                                        return {Transfer, 0, 0};
    case Convert:                                                     return {Transfer, 1, 0};
    case Narrow:                                                      return {Transfer, 1, 1};
    case Neg: case Abs:                                               return {Arithmetic, 1, 1};
    case Add: case Sub: case Mul: case Min: case Max:                 return {Arithmetic, 2, 1};
    case Div: case Mod: case Pow: case Atan2:                         return {Arithmetic, 2, 8};
    case Select:                                                      return {Arithmetic, 3, 1};
    case Floor: case Ceil: case Round:                                return {Rounding, 1, 1};
    case Sqrt: case Exp: case Expm1: case Log: case Log1p: case Erf:
    case Sin: case Cos: case Tan: case Asin: case Acos: case Atan:
    case Exp2: case Log2: case Log10: case Asinh: case Acosh: case Atanh:
    case Sinh: case Cosh: case Tanh: case Erfc: case Lgamma:          return {Real, 1, 8};
    case Hypot:                                                       return {Real, 2, 8};
    case BitAnd: case BitOr: case BitXor:
    case ShiftLeft: case ShiftRight: case CheckIndex:                 return {Integer, 2, 1};
    case Philox:                                                      return {Integer, 3, 64};
    case Less: case LessEqual: case Equal:                            return {Comparison, 2, 1};
    case Not:                                                         return {Logic, 1, 1};
    case And: case Or:                                                return {Logic, 2, 1};
    case Take: case Put: case PutAdd:                                 return {Indexing, 2, 2};
    case ReduceSum: case ReduceProd: case ReduceMin: case ReduceMax:  return {Reduction, 1, 1};
  }
  // clang-format on
  return {};
}

constexpr int arity(Opcode opcode) noexcept { return traits_of(opcode).arity; }
constexpr bool is_reduction(Opcode opcode) noexcept { return traits_of(opcode).category == OpcodeClass::Reduction; }

/// The type that a dtype's values have inside a program: `bool_`, `int64`, `float32` or `float64`. A complex dtype
/// stays as it is: a backend sees only its parts, as operands of their own.
constexpr DType register_type(DType dtype) noexcept {
  if (dtype == bool_ || dtype == float64 || is_complex(dtype)) return dtype;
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
