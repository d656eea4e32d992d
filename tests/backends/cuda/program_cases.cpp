// Maps, reductions, programs over rows, and batches of them.

#include "core/fail.hpp"
#include "tests/backends/cuda/programs.hpp"

namespace tenon::test {
namespace {

using detail::AxisMask;
using detail::text;
using Inputs = const std::vector<int>&;
using enum Opcode;

constexpr std::array every_dtype{bool_, uint8, int32, uint32, int64, float16, bfloat16, float32, float64};

/// A few units in the last place, which is what both sides' maths libraries promise.
double function_error(DType dtype) { return dtype == float32 ? 1e-6 : 2e-15; }

/// One output for each opcode, applied to as many inputs as it takes.
Op opcodes_op(DType type, const std::vector<Opcode>& opcodes) {
  const Operand operand = dense(type, {4099});
  return program_op(OpKind::Map, 0, {operand, operand, operand}, std::vector(opcodes.size(), operand),
                    [&](ProgramBuilder& builder, Inputs x) {
                      std::vector<int> outputs;
                      for (const Opcode opcode : opcodes) {
                        if (opcode == Select) {
                          outputs.push_back(apply(builder, Select, {apply(builder, Less, {x[0], x[1]}), x[1], x[2]}));
                        } else if (backend::arity(opcode) == 3) {
                          outputs.push_back(apply(builder, opcode, {x[0], x[1], x[2]}));
                        } else {
                          outputs.push_back(backend::arity(opcode) == 1 ? apply(builder, opcode, {x[0]})
                                                                        : apply(builder, opcode, {x[0], x[1]}));
                        }
                      }
                      return outputs;
                    });
}

}  // namespace

Cases opcode_cases() {
  Cases cases;
  const std::vector arithmetic{Neg, Abs, Add, Sub, Mul, Div, Mod, Min, Max, Less, LessEqual, Equal, Select};
  for (const DType type : {float32, float64}) {
    cases.push_back({text("{} arithmetic", type), opcodes_op(type, arithmetic), awkward});
    cases.push_back({text("{} rounding", type), opcodes_op(type, {Floor, Ceil, Round, Sqrt}), awkward});
    for (const std::vector<Opcode>& functions : {std::vector{Exp, Expm1, Log, Log1p, Sinh, Cosh, Tanh, Erf},
                                                 std::vector{Sin, Cos, Tan, Asin, Acos, Atan, Pow, Atan2}}) {
      cases.push_back({text("{} functions from opcode {}", type, static_cast<int>(functions[0])),
                       opcodes_op(type, functions), awkward, function_error(type)});
    }
  }
  cases.push_back({"int64 arithmetic", opcodes_op(int64, arithmetic), awkward});
  cases.push_back({"int64 bits", opcodes_op(int64, {Pow, Philox}), awkward});
  cases.push_back({.name = "shift", .op = opcodes_op(int64, {ShiftRight}), .own_values = {{1, {0, 64}}}});
  cases.push_back({"logic", opcodes_op(bool_, {Not, And, Or}), {0, 2}});

  for (const DType from : every_dtype) {
    std::vector<Operand> outputs;
    for (const DType to : every_dtype) outputs.insert(outputs.end(), {dense(to, {1001}), dense(float64, {1001})});
    const auto convert = [](ProgramBuilder& builder, Inputs x) {
      std::vector<int> converted;
      for (const DType to : every_dtype) converted.insert(converted.end(), {x[0], builder.through(x[0], to)});
      return converted;
    };
    cases.push_back({text("from {}", from),
                     program_op(OpKind::Map, 0, {dense(from, {1001})}, outputs, convert),
                     {-300, 300, false, true}});
  }
  return cases;
}

Cases map_cases() {
  Cases cases;
  const auto add = [&](const std::string& name, const Operand& a, const Operand& b, const Operand& out) -> Case& {
    return cases.emplace_back(Case{text("{} {} {}", name, out.dtype, out.shape),
                                   program_op(OpKind::Map, 0, {a, b}, {out}, multiply_add), reals});
  };
  for (const DType dtype : {uint8, bfloat16, float32, float64}) {
    for (const Shape& shape : {Shape{}, Shape{1}, Shape{7}, Shape{1024}, Shape{1025}, Shape{9'000'001}}) {
      const Operand x = dense(dtype, shape);
      add("dense", x, x, x);
      add("misaligned", x, x, x).misalignment = 1;
      add("in place", x, x, x).same_as = {{2, 0}};
    }
  }
  for (const Shape& shape : {Shape{2, 3, 5}, Shape{9, 64, 131}}) {
    const Operand x = dense(float32, shape);
    add("transposed input", transposed(float32, shape), x, x);
    add("transposed output", x, x, transposed(float32, shape));
    add("padded", padded(float32, shape), x, padded(float32, shape));
    add("reversed", reversed(x, 2), reversed(x, 0), x);
    add("row", x, repeated(float32, shape, 0b011), x);
    add("column", x, repeated(float16, shape, 0b100), x);
    add("scalar", x, scalar(float64, shape), x);
    add("position", x, {Source::Position, int64, shape, transposed(int64, shape).strides}, x);
  }
  return cases;
}

Cases reduction_cases() {
  Cases cases;
  const auto add = [&](Opcode opcode, const Operand& x, AxisMask axes, Values values = {}) -> Case& {
    return cases.emplace_back(
        Case{text("opcode {} of {} {} by {} over {:b}", static_cast<int>(opcode), x.dtype, x.shape, x.strides, axes),
             reduce_op(opcode, x, axes), values});
  };
  for (const Shape& shape : {Shape{1, 1}, Shape{3, 5}, Shape{128, 10}, Shape{4096, 64}, Shape{33, 1031},
                             Shape{2, 300'001}, Shape{300'001, 2}, Shape{2100, 2052}}) {
    for (const AxisMask axes : {0b00, 0b01, 0b10, 0b11}) {
      for (const DType dtype : {bfloat16, float32, int64}) add(ReduceSum, dense(dtype, shape), axes);
      add(ReduceSum, dense(float32, shape), axes).misalignment = 1;
      add(ReduceMax, dense(float64, shape), axes, reals);
    }
  }
  for (AxisMask axes = 1; axes < 8; ++axes) add(ReduceSum, padded(float32, {17, 40, 70}), axes);
  for (const AxisMask axes : {0b01, 0b10}) {
    for (const DType dtype : {float32, int64}) {
      add(ReduceMin, dense(dtype, {7, 9}), axes, awkward);
      add(ReduceMax, dense(dtype, {7, 9}), axes, awkward);
      add(ReduceProd, dense(dtype, {7, 9}), axes);
    }
  }
  add(ReduceSum, {Source::Memory, float32, {3, 0}, {1, 1}}, 0b10);
  add(ReduceProd, dense(float32, {0, 3}), 0b01);
  add(ReduceSum, repeated(float32, {5, 1000}, 0b10), 0b10);
  add(ReduceSum, dense(float32, {1 << 25}), 0b1, {0.09, 0.11, false}).tolerance = function_error(float32);
  return cases;
}

Cases row_cases() {
  Cases cases;
  for (const Shape& shape : {Shape{1, 1}, Shape{128, 10}, Shape{37, 1031}, Shape{3, 50'304}, Shape{20'000, 3}}) {
    for (const AxisMask axes : {0b01, 0b10}) {
      for (const DType dtype : {float32, float64}) {
        const std::string name = text("shares of {} {} over {:b}", dtype, shape, axes);
        cases.push_back({name, shares_op(dense(dtype, shape), axes), {-100, 100}});
        cases.push_back(cases.back());
        cases.back().name += " in place";
        cases.back().same_as = {{1, 0}};
      }
      const Operand x = dense(float32, shape);
      const Operand row = repeated(float32, shape, axes);
      const auto scaled_and_summed = [](ProgramBuilder& builder, Inputs in) {
        const int scaled = apply(builder, Mul, {in[0], in[1]});
        return std::vector{scaled, apply(builder, Add, {apply(builder, ReduceSum, {scaled}), in[1]})};
      };
      cases.push_back({.name = text("a map with its sum, {} over {:b}", shape, axes),
                       .op = program_op(OpKind::Rows, axes, {x, row}, {x, row}, scaled_and_summed),
                       .same_as = {{3, 1}}});
      // Only a real row's total passes this check: not a part of one, nor the total of a thread without a row.
      const auto checks_total = [length = shape[axes - 1]](ProgramBuilder& builder, Inputs in) {
        const int total = builder.convert(apply(builder, ReduceSum, {in[0]}), int64);
        const int excess = apply(builder, Sub, {total, builder.constant(length, int64)});
        return std::vector{apply(builder, CheckIndex, {excess, builder.constant(1, int64)})};
      };
      for (const Operand& out : {x, row}) {
        cases.push_back({text("a checked total, {} over {:b} into {}", shape, axes, out.strides),
                         program_op(OpKind::Rows, axes, {x}, {out}, checks_total),
                         {1, 2}});
      }
    }
  }
  return cases;
}

Cases batch_cases() {
  Cases cases;
  for (const int count : {1, 7, 700}) {  // The last is more than one launch's parameters hold.
    std::vector<Op> members;
    for (int i = 0; i < count; ++i) {
      const Operand x = dense(float32, {1 + i % 5 * 40, i % 7 == 3 ? 1031 : 1 + i % 11});
      members.push_back(i % 2 == 0 ? program_op(OpKind::Map, 0, {x, scalar(float64, x.shape)}, {x}, multiply_add)
                                   : reduce_op(ReduceSum, x, i % 3 == 0 ? 0b11 : 0b01));
    }
    cases.push_back({text("{} members", count), batch_op(members)});
  }
  return cases;
}

}  // namespace tenon::test
