// The CUDA spelling of each opcode.

#include "kernels/cuda/expression.hpp"

#include "core/fail.hpp"
#include "kernels/cuda/call.hpp"

namespace tenon::detail::cuda {
namespace {

/// Patterns in which {0}, {1} and {2} are the arguments, and {3} is the suffix of float32 functions.
const char* general_pattern(Opcode opcode) {
  switch (opcode) {
    case Opcode::Not: return "!{0}";
    case Opcode::Neg: return "-{0}";
    case Opcode::Abs: return "fabs{3}({0})";
    case Opcode::Floor: return "floor{3}({0})";
    case Opcode::Ceil: return "ceil{3}({0})";
    case Opcode::Round: return "rint{3}({0})";
    case Opcode::Sqrt: return "sqrt{3}({0})";
    case Opcode::Exp: return "exp{3}({0})";
    case Opcode::Expm1: return "expm1{3}({0})";
    case Opcode::Log: return "log{3}({0})";
    case Opcode::Log1p: return "log1p{3}({0})";
    case Opcode::Sin: return "sine({0})";
    case Opcode::Cos: return "cosine({0})";
    case Opcode::Tan: return "tan{3}({0})";
    case Opcode::Asin: return "asin{3}({0})";
    case Opcode::Acos: return "acos{3}({0})";
    case Opcode::Atan: return "atan{3}({0})";
    case Opcode::Sinh: return "sinh{3}({0})";
    case Opcode::Cosh: return "cosh{3}({0})";
    case Opcode::Tanh: return "tanh{3}({0})";
    case Opcode::Erf: return "erf{3}({0})";
    case Opcode::Exp2: return "exp2{3}({0})";
    case Opcode::Log2: return "log2{3}({0})";
    case Opcode::Log10: return "log10{3}({0})";
    case Opcode::Asinh: return "asinh{3}({0})";
    case Opcode::Acosh: return "acosh{3}({0})";
    case Opcode::Atanh: return "atanh{3}({0})";
    case Opcode::Hypot: return "hypot{3}({0}, {1})";
    case Opcode::Erfc: return "erfc{3}({0})";
    case Opcode::Lgamma: return "lgamma{3}({0})";
    case Opcode::Add: return "add({0}, {1})";
    case Opcode::Sub: return "{0} - {1}";
    case Opcode::Mul: return "multiply({0}, {1})";
    case Opcode::Div: return "{0} / {1}";
    case Opcode::Mod: return "fmod{3}({0}, {1})";
    case Opcode::Pow: return "pow{3}({0}, {1})";
    case Opcode::Atan2: return "atan2{3}({0}, {1})";
    case Opcode::Min: return "lesser({0}, {1})";
    case Opcode::Max: return "greater({0}, {1})";
    case Opcode::Less: return "{0} < {1}";
    case Opcode::LessEqual: return "{0} <= {1}";
    case Opcode::Equal: return "{0} == {1}";
    case Opcode::BitAnd:
    case Opcode::And: return "{0} & {1}";
    case Opcode::BitOr:
    case Opcode::Or: return "{0} | {1}";
    case Opcode::BitXor: return "{0} ^ {1}";
    case Opcode::ShiftLeft: return "shift_left({0}, {1})";
    case Opcode::ShiftRight: return "shift_right({0}, {1})";
    case Opcode::Select: return "{0} ? {1} : {2}";
    case Opcode::Philox: return "philox({0}, {1}, {2})";
    case Opcode::Convert: return "{0}";
    default: fail<DeviceError>("opcode {} is not an expression", static_cast<int>(opcode));
  }
}

const char* integer_pattern(Opcode opcode) {
  switch (opcode) {
    case Opcode::Convert: return "to_integer({0})";
    case Opcode::Neg: return "subtract(0, {0})";
    case Opcode::Abs: return "absolute({0})";
    case Opcode::Sub: return "subtract({0}, {1})";
    case Opcode::Div: return "divide({0}, {1})";
    case Opcode::Mod: return "modulo({0}, {1})";
    case Opcode::Pow: return "power({0}, {1})";
    default: return general_pattern(opcode);
  }
}

}  // namespace

std::string word_value(const std::string& word, DType type) {
  return is_floating_point(type) ? text("__longlong_as_double({})", word) : word;
}

// Every result initialises a variable of its type, which does the conversions that are not spelt out.
std::string expression(const Instruction& instruction, const std::array<std::string, 3>& args) {
  const std::int64_t immediate = instruction.immediate.integer;
  if (instruction.opcode == Opcode::Constant) {
    return word_value(text("static_cast<i64>({:#x}ULL)", static_cast<std::uint64_t>(immediate)), instruction.type);
  }
  if (instruction.opcode == Opcode::Narrow) {
    return text("rounded<{}>({})", stored_type(static_cast<DType>(immediate)), args[0]);
  }
  const char* pattern = (instruction.type == int64 ? integer_pattern : general_pattern)(instruction.opcode);
  return fmt::format(fmt::runtime(pattern), args[0], args[1], args[2], instruction.type == float32 ? "f" : "");
}

}  // namespace tenon::detail::cuda
