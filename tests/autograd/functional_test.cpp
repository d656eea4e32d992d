// Functions of functions: jacobian, hessian, jvp, gradcheck and checkpoint.

#include "tests/support/test.hpp"

namespace tenon::test {
namespace {

/// (x0 x1, x1^2, 3 x0).
Tensor mixing(const Tensor& x) { return stack({x[0] * x[1], square(x[1]), 3 * x[0]}); }
Tensor ignoring(const Tensor& x) { return ones({3}, {x.dtype()}); }

/// Computes x^2, with the given rule for its slope.
TensorListFunction square_with_slope(const TensorFunction& slope) {
  const CustomOp op(
      "square", [](const TensorList& x) { return TensorList{x[0] * x[0]}; },
      [=](const CustomOp::Context& context) { return TensorList{context.grad_outputs[0] * slope(context.inputs[0])}; });
  return [=](const TensorList& x) { return op({x[0]})[0]; };
}

TENON_BACKEND_TEST(functional, jacobian) {
  const Tensor x = to_tensor({{2}, {2, 5}});
  check_close(jacobian(mixing, x), Array{{3, 2}, {5, 2, 0, 10, 3, 0}});
  check_close(jacobian(ignoring, x), filled({3, 2}, 0));
  check_close(jacobian([](const Tensor& y) { return y * 2; }, zeros({0, 2})), filled({0, 2, 0, 2}, 0));
  BOOST_CHECK(!x.requires_grad() && !jacobian(mixing, leaf({2, 5})).requires_grad());
  const NoGrad no_grad;
  check_values(jacobian(mixing, x)[0], {5, 2});
}

TENON_BACKEND_TEST(functional, hessian) {
  const Tensor x = to_tensor({{2}, {2, 5}});
  check_close(hessian([](const Tensor& y) { return square(y[0]) * y[1]; }, x), Array{{2, 2}, {10, 4, 4, 0}});
  check_close(hessian([](const Tensor& y) { return y.sum(); }, x), filled({2, 2}, 0));
  TENON_CHECK_THROWS(ShapeError, hessian(mixing, x), "hessian", "[3]");
}

TENON_BACKEND_TEST(functional, jvp) {
  const Tensor x = to_tensor({{2}, {2, 5}});
  const auto [output, tangent] = jvp(mixing, x, to_tensor({{2}, {1, 10}}));
  check_values(output, {10, 25, 6});
  check_values(tangent, {25, 100, 3});
  BOOST_CHECK(!output.requires_grad() && !tangent.requires_grad());
  check_values(jvp(ignoring, x, x).tangent, {0, 0, 0});
  TENON_CHECK_THROWS(ShapeError, jvp(mixing, x, ones({3})), "jvp", "[3]", "[2]");
}

TENON_BACKEND_TEST(functional, results_can_be_differentiated) {
  const Tensor x = leaf({2, 5});
  const Tensor v = leaf({1, 10});
  check_values(grad(jacobian(mixing, x, {.create_graph = true}).sum(), {x})[0], {1, 3});
  const auto cubes = [](const Tensor& y) { return sum(y.pow(3)); };
  check_values(grad(hessian(cubes, x, {.create_graph = true}).sum(), {x})[0], {6, 6});
  const auto of_tangent = grad(jvp(mixing, x, v, {.create_graph = true}).tangent.sum(), {x, v});
  check_values(of_tangent[0], {10, 21});
  check_values(of_tangent[1], {8, 12});
}

TENON_BACKEND_TEST(functional, gradcheck) {
  const Tensor x = leaf({1, 3, 2, 4}, {2, 2}).detach().t().requires_grad_();
  const auto product = [](const TensorList& y) { return matmul(tanh(y[0]), y[1]) * y[2]; };
  BOOST_CHECK(gradcheck(product, {x, x, tensor({1, 2})}));
  BOOST_CHECK(gradgradcheck(product, {x, x, tensor({1, 2})}));
  check_values(x, {1, 2, 3, 4}, exact);
  BOOST_CHECK(!x.grad().defined());

  const TensorListFunction wrong = square_with_slope([](const Tensor& y) { return where(y > 3, y, 2 * y); });
  BOOST_CHECK(!gradcheck(wrong, {x}, {.raise_exception = false}));
  TENON_CHECK_THROWS(AutogradError, gradcheck(wrong, {x}), "gradcheck", "input 0");
  BOOST_CHECK(!gradcheck(square_with_slope([](const Tensor& y) { return y * nan; }), {x}, {.raise_exception = false}));

  const TensorListFunction right_once = square_with_slope([](const Tensor& y) { return 2 * y.detach(); });
  BOOST_CHECK(gradcheck(right_once, {x}));
  BOOST_CHECK(!gradgradcheck(right_once, {x}, {.raise_exception = false}));
  TENON_CHECK_THROWS(DTypeError, gradcheck(right_once, {ones({2}, {.requires_grad = true})}), "float64", "float32");
  TENON_CHECK_THROWS(ValueError, gradcheck(right_once, {x.detach()}), "gradcheck");
}

TENON_BACKEND_TEST(checkpoint, gives_the_same_gradients_and_noise) {
  const Tensor x = leaf({1, 2, 3, 4, 5, 6, 7, 8}, {4, 2});
  const Tensor captured = leaf({0.1, -0.2, 0.3, 0.1}, {2, 2});
  const TensorFunction block = [&](const Tensor& y) { return tanh(dropout(matmul(y, captured), 0.3)) * y; };
  const TensorFunction kept = [&](const Tensor& y) { return block(block(y)); };
  const TensorFunction dropped = [&](const Tensor& y) { return checkpoint(block, checkpoint(block, y)); };
  const TensorFunction nested = [&](const Tensor& y) { return checkpoint(dropped, y); };
  const auto results_of = [&](const TensorFunction& function) {
    manual_seed(3);
    const Tensor y = function(x);
    const std::vector<Tensor> first = grad(y.sum(), {x, captured}, {.create_graph = true});
    const Tensor second = grad(sum(square(first[0])), {captured})[0];
    return cat({y, first[0], first[1], second, rand({1, 2}, {float64})});
  };
  const Tensor expected = results_of(kept);
  check_close(results_of(dropped), expected);
  check_close(results_of(nested), expected);
}

TENON_BACKEND_TEST(checkpoint, drops_activations_and_runs_once_more) {
  const Tensor x = ones({1024}, {.requires_grad = true});
  int runs = 0;
  const TensorListFunction deep = [&](const TensorList& inputs) {
    ++runs;
    Tensor y = inputs[0] * inputs[1];
    for (int i = 0; i < 10; ++i) y = sin(y);
    return y;
  };
  const std::size_t before = session.device().pool_stats().allocated_bytes;
  const Tensor y = checkpoint(deep, {x, x});
  BOOST_CHECK_LT(session.device().pool_stats().allocated_bytes - before, 2 * 4096);
  y.sum().backward();
  BOOST_CHECK_EQUAL(runs, 2);
  check_close(x.grad(), grad(deep({x, x}).sum(), {x})[0]);
}

TENON_BACKEND_TEST(checkpoint, notices_a_different_second_run) {
  const Tensor x = leaf({1});
  bool first = true;
  const Tensor fickle = checkpoint([&](const Tensor& y) { return std::exchange(first, false) ? sin(y * 2) : y; }, x);
  TENON_CHECK_THROWS(AutogradError, fickle.backward(), "checkpoint", "same path");

  const Tensor input = x.clone();
  const Tensor stale = checkpoint([](const Tensor& y) { return sin(y * 2); }, input);
  input.add_(1);
  TENON_CHECK_THROWS(AutogradError, stale.backward(), "checkpoint", "in place");
}

TENON_BACKEND_TEST(checkpoint, notices_a_change_to_what_it_captured) {
  const Tensor x = leaf({0});
  const auto check_noticed = [&](const std::function<Tensor()>& shift, const std::function<void()>& change) {
    const auto function = [&](const Tensor& y) { return tanh(y + shift()) * 1; };
    check_values(grad(checkpoint(function, x), {x})[0], {1});
    const Tensor output = checkpoint(function, x);
    change();
    TENON_CHECK_THROWS(AutogradError, output.backward(), "checkpoint", "changed");
  };
  Tensor in_place = zeros({1}, {.device = Device::cpu()});
  check_noticed([&] { return in_place; }, [&] { in_place.fill_(2); });
  Tensor rebound = zeros({1});
  check_noticed([&] { return rebound; }, [&] { rebound = full({1}, 2.0); });
  for (const bool is_uploaded : {false, true}) {
    double number = 0;
    check_noticed([&] { return is_uploaded ? tensor({number}) : full({1}, number); }, [&] { number = 2; });
  }
  const Tensor table = arange(3.0);
  int row = 0;
  check_noticed([&] { return table[row]; }, [&] { row = 2; });

  const nn::Linear layer(2, 2);
  const Autocast autocast;
  const Tensor output = checkpoint([&](const Tensor& y) { return layer(y).sum(); }, ones({1, 2}).requires_grad_());
  layer.weight.detach().mul_(2);
  TENON_CHECK_THROWS(AutogradError, output.backward(), "checkpoint", "changed");
}

TENON_BACKEND_TEST(checkpoint, takes_state_that_does_not_change_its_result) {
  const nn::BatchNorm1d norm(2, {.dtype = float64});
  const Tensor scratch = zeros({2}, {float64});
  const Tensor calls = zeros({});
  Tensor cache;
  const auto twice = compile([](const Tensor& y) { return y * 2; });
  const auto function = [&](const Tensor& y) {
    if (!cache.defined()) cache = arange(1.0, 3.0);
    calls += 1;
    scratch.copy_(twice(cache));
    const Line offsets{1, 2};
    const Tensor partly_written = empty({2, 2}, {float64});
    partly_written[0] = from_blob(offsets.data(), {2});
    const ElementwiseOp own("own", [](const Expr& a) { return a * a; });
    return tanh(norm(y) + scratch + own(partly_written[0]) - 4) * 1;
  };
  const Tensor x = leaf({1, 2, 4, 3, 0, 1}, {3, 2});
  const Tensor found = grad(checkpoint(function, x).sum(), {x})[0];
  check_close(found, grad(function(x).sum(), {x})[0], exact);
}

}  // namespace
}  // namespace tenon::test
