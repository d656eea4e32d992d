// The launches that a compiled training step is made of: long programs with many operands, products with their
// epilogues, and batches over a model's parameters.

#include "core/fail.hpp"
#include "tests/backends/cuda/cases.hpp"

namespace tenon::test {
namespace {

using detail::text;
using Inputs = const std::vector<int>&;
using enum Opcode;

/// The three products of a layer of `inputs` by `outputs`, each with the epilogue that it usually has.
void add_layer(Cases& cases, int64_t batch, int64_t inputs, int64_t outputs) {
  const auto add = [&](const char* name, const Op& op) -> Case& {
    return cases.emplace_back(Case{text("{} {}x{}x{}", name, op.shape[0], op.inputs[0].shape[1], op.shape[1]), op});
  };
  const Operand x = dense(float32, {batch, inputs});
  const Operand y = dense(float32, {batch, outputs});
  const Operand weight = dense(float32, {outputs, inputs});
  const auto activate = [](ProgramBuilder& builder, Inputs in) {
    return std::vector{apply(builder, Tanh, {apply(builder, Add, {in[0], in[1]})})};
  };
  const auto pass_back = [](ProgramBuilder& builder, Inputs in) {
    const int slope = apply(builder, Sub, {builder.constant(1, float32), apply(builder, Mul, {in[1], in[1]})});
    return std::vector{apply(builder, Mul, {in[0], slope}), in[0]};
  };
  add("forward",
      fused_product_op(x, transposed(float32, {inputs, outputs}), {repeated(float32, y.shape, 0b01)}, {y}, activate))
      .tolerance = 1e-6;
  add("input gradient", fused_product_op(y, weight, {x}, {x, x}, pass_back)).same_as = {{3, 2}};
  add("weight gradient", product_op(transposed(float32, {outputs, batch}), x, weight));
}

/// About 250 instructions that stay small and whole, so that they are exact. Gives the last four values.
std::vector<int> long_chain(ProgramBuilder& builder, Inputs x) {
  std::vector<int> values{x[0]};
  for (std::size_t i = 1; i < 58; ++i) {
    const int product = apply(builder, Mul, {values.back(), x[i % x.size()]});
    const int sum = apply(builder, Add, {product, values[i / 2]});
    values.push_back(apply(builder, Min, {apply(builder, Abs, {sum}), builder.constant(50, float32)}));
  }
  return {values.end() - 4, values.end()};
}

void add_long_programs(Cases& cases, const Shape& shape) {
  const Operand x = dense(float32, shape);
  std::vector<Operand> inputs(17, x);
  inputs.insert(inputs.end(),
                {repeated(float32, shape, 0b01), repeated(float32, shape, 0b10), repeated(float32, shape, 0b11)});
  const std::vector outputs(4, x);
  const auto add = [&](const char* name, const Op& op) {
    cases.push_back({.name = text("long {} {}", name, shape), .op = op, .same_as = {{op.inputs.size(), 2}}});
  };
  add("map", program_op(OpKind::Map, 0, inputs, outputs, long_chain));
  add("epilogue", fused_product_op(dense(float32, {shape[0], 64}), dense(float32, {64, shape[1]}),
                                   {inputs.begin() + 1, inputs.end()}, outputs, long_chain));
  const auto with_sum = [](ProgramBuilder& builder, Inputs in) {
    std::vector<int> values = long_chain(builder, in);
    values.back() = apply(builder, ReduceSum, {values.back()});
    return values;
  };
  add("map with column sums",
      program_op(OpKind::Rows, 0b01, inputs, {x, x, x, repeated(float32, shape, 0b01)}, with_sum));
}

/// Sums of squares over all parameters, then an in-place update like Adam's.
void add_optimizer(Cases& cases, DType dtype, const std::vector<int64_t>& sizes) {
  const auto squares = [](ProgramBuilder& builder, Inputs x) {
    return std::vector{apply(builder, ReduceSum, {apply(builder, Mul, {x[0], x[0]})})};
  };
  const auto update = [](ProgramBuilder& builder, Inputs x) {
    const int gradient = apply(builder, Mul, {x[3], x[4]});
    const int mean = apply(builder, Add, {apply(builder, Mul, {x[1], x[5]}), gradient});
    const int variance = apply(builder, Add, {x[2], apply(builder, Mul, {gradient, gradient})});
    const int step = apply(builder, Div, {mean, apply(builder, Add, {apply(builder, Sqrt, {variance}), x[5]})});
    return std::vector{apply(builder, Sub, {x[0], step}), mean, variance};
  };
  const std::string model = text("{} {} tensors, the first of {}", sizes.size(), dtype, sizes[0]);
  Case norms{"norms of " + model, make_op(OpKind::Batch, {}, {}, {})};
  Case updates{"update of " + model, norms.op, {0.1, 1, false}};
  for (const int64_t size : sizes) {
    const Operand x = dense(dtype, {size});
    const Operand one = repeated(dtype, {size}, 0b1);
    const std::size_t first = 9 * updates.op.members.size();
    norms.op.members.push_back(program_op(OpKind::Reduce, 0b1, {x}, {one}, squares));
    updates.op.members.push_back(program_op(OpKind::Map, 0, {x, x, x, x, one, one}, {x, x, x}, update));
    for (std::size_t state = 0; state < 3; ++state) updates.same_as[first + 6 + state] = first + state;
  }
  cases.insert(cases.end(), {norms, updates});
}

void add_reductions(Cases& cases, const Shape& shape) {
  const Operand x = dense(float32, shape);
  const auto sum = [](ProgramBuilder& builder, Inputs in) { return std::vector{apply(builder, ReduceSum, {in[0]})}; };
  const auto softmax = [](ProgramBuilder& builder, Inputs in) {
    const int weight = apply(builder, Exp, {apply(builder, Sub, {in[0], apply(builder, ReduceMax, {in[0]})})});
    return std::vector{apply(builder, Div, {weight, apply(builder, ReduceSum, {weight})})};
  };
  cases.push_back(
      {text("column sums {}", shape), program_op(OpKind::Reduce, 0b01, {x}, {repeated(float32, shape, 0b01)}, sum)});
  cases.push_back(
      {text("sum {}", shape), program_op(OpKind::Reduce, 0b11, {x}, {repeated(float32, shape, 0b11)}, sum)});
  cases.push_back({text("softmax {}", shape), program_op(OpKind::Rows, 0b10, {x}, {x}, softmax), reals, 1e-6});
}

}  // namespace

Cases step_cases() {
  Cases cases;
  for (const Shape& shape : {Shape{1, 1}, Shape{4096, 64}}) {
    const Operand x = dense(float32, shape);
    const auto add = [](ProgramBuilder& builder, Inputs in) {
      return std::vector{apply(builder, Add, {in[0], in[1]})};
    };
    cases.push_back({text("add {}", shape), program_op(OpKind::Map, 0, {x, x}, {x}, add)});
  }
  add_layer(cases, 32, 16, 64);
  add_layer(cases, 128, 784, 256);
  add_layer(cases, 128, 256, 128);
  add_layer(cases, 4096, 64, 64);
  add_layer(cases, 4096, 64, 1);
  for (const Shape& shape : {Shape{128, 10}, Shape{128, 256}, Shape{4096, 64}}) add_reductions(cases, shape);
  add_long_programs(cases, {33, 7});
  add_long_programs(cases, {4096, 64});
  add_optimizer(cases, float32, {1024, 64, 4096, 64, 256, 4});
  add_optimizer(cases, float32, {200'704, 256, 32'768, 128, 1280, 10});
  add_optimizer(cases, float64, {1 << 20, 1024, 1 << 20, 1024, 1 << 20, 1024});
  const Operand square = dense(float64, {1024, 1024});
  cases.push_back({"float64 1024x1024x1024", product_op(square, transposed(float64, square.shape), square)});
  return cases;
}

}  // namespace tenon::test
