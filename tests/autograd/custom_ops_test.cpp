// The two ways for a user to add an op.

#include "tests/support/test.hpp"

#include <cmath>

namespace tenon::test {
namespace {

using Context = CustomOp::Context;

TensorList first_input(const TensorList& inputs) { return {inputs[0]}; }

TENON_BACKEND_TEST(custom_op, with_two_inputs_and_two_outputs) {
  std::vector<bool> needed;
  bool forward_was_taped = true;
  const CustomOp product_and_exp(
      "product_and_exp",
      [&](const TensorList& x) {
        forward_was_taped = is_grad_enabled();
        return TensorList{x[0] * x[1], exp(x[0])};
      },
      [&](const Context& context) {
        needed = context.needs_input_grad;
        const TensorList& upstream = context.grad_outputs;
        return TensorList{upstream[0] * context.inputs[1] + upstream[1] * context.outputs[1],
                          upstream[0] * context.inputs[0]};
      });
  const Tensor a = leaf({0.5, 1});
  const Tensor b = leaf({2, 3});
  check_values(grad(product_and_exp({a, b.detach()})[0].sum(), {a})[0], {2, 3});
  BOOST_CHECK(needed == (std::vector{true, false}));
  BOOST_CHECK(!forward_was_taped);

  const auto both = [&](const TensorList& x) { return cat(product_and_exp(x)); };
  BOOST_CHECK(gradcheck(both, {a, b}));
  BOOST_CHECK(gradgradcheck(both, {a, b}));
}

TENON_BACKEND_TEST(custom_op, may_return_its_input) {
  const CustomOp reverse_gradient("reverse_gradient", first_input,
                                  [](const Context& context) { return TensorList{-context.grad_outputs[0]}; });
  const Tensor x = leaf({2});
  (reverse_gradient({x})[0] * 3 + x).backward();
  BOOST_CHECK(x.is_leaf());
  check_values(x.grad(), {-2});
}

TENON_BACKEND_TEST(custom_op, mistakes) {
  const Tensor x = leaf({1, 2});
  const auto returning = [&](const TensorList& gradients) {
    return CustomOp("mine", first_input, [=](const Context& /*context*/) { return gradients; });
  };
  TENON_CHECK_THROWS(AutogradError, returning({})({x})[0].sum().backward(), "mine", "0", "1");
  TENON_CHECK_THROWS(ShapeError, returning({ones({3})})({x})[0].sum().backward(), "mine", "[3]", "[2]");
  returning({Tensor()})({x})[0].sum().backward();
  BOOST_CHECK(!x.grad().defined());

  const Tensor input = x.clone();
  const Tensor stale = returning({x})({input})[0].sum();
  input.add_(1);
  TENON_CHECK_THROWS(AutogradError, stale.backward(), "mine", "in place");
}

TENON_BACKEND_TEST(elementwise_op, is_one_kernel_that_broadcasts) {
  const ElementwiseOp swish("swish", [](const Expr& x, const Expr& beta) { return x * sigmoid(beta * x); });
  const Tensor x = leaf({-1, 0, 2}, {3, 1});
  const Tensor beta = leaf({0.5, 2});
  session.reset_report();
  const Tensor y = swish(x, beta);
  if (has_every_kernel()) BOOST_CHECK_EQUAL(session.report().device_launches, 1);
  check_close(y, zipped(to_array(x), to_array(beta), [](double a, double b) { return a / (1 + std::exp(-a * b)); }));
  check_values(swish(tensor({2}), 0), {1});
  BOOST_CHECK_EQUAL(swish(tensor({2}), 0).dtype(), float32);
  BOOST_CHECK_EQUAL(swish(x.to(bfloat16), 1.5).dtype(), bfloat16);

  const auto applied = [&](const TensorList& inputs) { return swish(inputs[0], inputs[1]); };
  BOOST_CHECK(gradcheck(applied, {x, beta}));
  BOOST_CHECK(gradgradcheck(applied, {x, beta}));
  TENON_CHECK_THROWS(ValueError, swish(x), "swish", "2", "1");
  TENON_CHECK_THROWS(ShapeError, swish(ones({3}), beta), "swish", "[3]", "[2]");
}

/// Uses every function of `Expr`, and reads the same for tensors.
template <class T>
T everything(const T& x, const T& y) {
  const T smooth = sqrt(y) * rsqrt(y + 1) + exp(x) - expm1(-x) / log(y + 2) + log1p(y) * sin(x) + cos(x) * tan(x) +
                   asin(x) * acos(x) + atan(x) * sinh(x) + cosh(x) * tanh(y) + erf(x) * sigmoid(x) + softplus(x) +
                   pow(y, x) + atan2(x, y) + square(x);
  const T stepped = abs(x) * sign(x) + floor(y) + ceil(y) * round(y) + relu(x) + minimum(x, y) * maximum(x, y);
  return where(x < y, smooth, stepped) + where(isfinite(x), stepped * smooth, y) + where(isnan(x), y, x) +
         where(x >= 0, clamp(y, T(x * 2), T(x + 1)), y);
}

TENON_BACKEND_TEST(elementwise_op, agrees_with_the_tensor_ops) {
  const ElementwiseOp fused("everything", everything<Expr>);
  const Tensor x = leaf({-0.6, 0.3, 0.8, 0.45});
  const Tensor y = leaf({1.3, 2.6, 0.4, 0.95});
  const auto results_of = [&](const Tensor& z) {
    const std::vector<Tensor> first = grad(z.sum(), {x, y}, {.create_graph = true});
    return cat({z, cat(first), cat(grad(sum(first[0] * first[1]), {x, y}))});
  };
  check_close(results_of(fused(x, y)), results_of(everything(x, y)));
}

TENON_BACKEND_TEST(elementwise_op, logic) {
  const ElementwiseOp classify("classify", [](const Expr& x) {
    return where(x > 1 && !(x == 3), 10, 0) + where(x <= 0 || x != x, 1, 0);  // NOLINT(misc-redundant-expression)
  });
  check_values(classify(tensor({0.0, 1.0, 2.0, 3.0, nan})), {1, 0, 10, 0, 1});
}

TENON_BACKEND_TEST(elementwise_op, gradients_can_be_overridden) {
  const ElementwiseOp straight_through("straight_through", [](const Expr& x) {
    return with_gradient(round(x), x, [](const Expr&, const Expr& result, const Expr& g) { return g * result; });
  });
  const ElementwiseOp half_detached("half_detached", [](const Expr& x) { return x * detach(x); });
  const Tensor x = leaf({1.2, 2.7});
  check_values(straight_through(x), {1, 3});
  check_values(grad(straight_through(x).sum(), {x})[0], {1, 3});
  check_values(grad(half_detached(x).sum(), {x})[0], {1.2, 2.7});
}

/// x^3. Its backward reads x on the host by `read`, and multiplies in tensor ops.
Tensor cube_on_host(const Tensor& x, const std::function<Line(const Tensor&)>& read) {
  const auto backward = [read](const Context& context) {
    Line slopes = read(context.inputs[0]);
    for (double& slope : slopes) slope *= 3 * slope;
    return TensorList{context.grad_outputs[0] * tensor(slopes)};
  };
  return CustomOp("cube", [](const TensorList& in) { return TensorList{in[0].pow(3)}; }, backward)({x})[0];
}

TENON_BACKEND_TEST(custom_op, a_backward_on_the_host_has_no_second_derivative) {
  const auto by_pointer = [](const Tensor& x) {
    const Tensor host = x.cpu();
    return Line(host.data_ptr<const double>(), host.data_ptr<const double>() + x.numel());
  };
  const std::vector<std::function<Line(const Tensor&)>> readers{
      by_pointer, [](const Tensor& x) { return x.to_vector<double>(); },
      [&](const Tensor& x) { return by_pointer(x.detach().clone()); },
      [&](const Tensor& x) {
        const NoGrad no_grad;
        return by_pointer(x * 1);
      }};
  for (const auto& read : readers) {
    const Tensor x = leaf({1, 2});
    const Tensor other = leaf({5, 7});
    const Tensor slope = grad((cube_on_host(x, read) + other * x * x).sum(), {x}, {.create_graph = true})[0];
    check_values(slope, {13, 40});
    check_values(grad(slope.sum(), {other}, {.retain_graph = true})[0], {2, 4});
    TENON_CHECK_THROWS(AutogradError, slope.sum().backward(), "cube", "data_ptr", "second derivative");
  }

  const CustomOp twice(
      "twice", [](const TensorList& in) { return TensorList{2 * in[0]}; },
      [&](const Context& context) { return TensorList{2 * tensor(by_pointer(context.grad_outputs[0]))}; });
  const Tensor at = to_tensor({{2}, {1, 2}});
  TENON_CHECK_THROWS(AutogradError, jvp([&](const Tensor& x) { return twice({x})[0] + x; }, at, at), "twice", "jvp");
}

TENON_BACKEND_TEST(custom_op, a_backward_may_print_check_and_call_another_op) {
  const auto forward = [](const TensorList& in) { return TensorList{in[0].pow(4) / 4}; };
  const auto backward = [](const Context& context) {
    const Tensor& x = context.inputs[0];
    BOOST_CHECK(!printed(x).empty() && all(isfinite(x)).item<bool>());
    const auto on_host = [](const TensorList& in) { return TensorList{tensor(in[0].pow(3).to_vector<double>())}; };
    const auto slope = [](const Context& c) { return TensorList{3 * c.inputs[0].square() * c.grad_outputs[0]}; };
    return TensorList{context.grad_outputs[0] * CustomOp("cube", on_host, slope)({x})[0]};
  };
  const CustomOp quartic("quartic", forward, backward);
  BOOST_CHECK(gradgradcheck([&](const TensorList& x) { return quartic(x)[0]; }, {leaf({1, 2})}));
}

}  // namespace
}  // namespace tenon::test
