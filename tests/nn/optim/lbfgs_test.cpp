// L-BFGS on problems whose answers are known.

#include "tests/io/file_support.hpp"
#include "tests/support/test.hpp"

namespace tenon::test {

namespace {

Tensor rosenbrock(const Tensor& x) {
  return (100 * square(x.slice(0, 1) - square(x.slice(0, 0, -1))) + square(1 - x.slice(0, 0, -1))).sum();
}

std::function<Tensor()> closure_of(const TensorFunction& loss_of, const Tensor& x) {
  return [=] {
    Tensor loss = loss_of(x);
    loss.backward();
    return loss;
  };
}

TENON_BACKEND_TEST(lbfgs, crosses_a_curved_valley_with_a_short_history) {
  const Tensor x = leaf({-1.2, 1, -1.2, 1, 0, 0.5});
  const optim::LBFGS optimizer(
      {x},
      {.max_iter = 150, .tolerance_change = 0, .history_size = 4, .line_search_fn = optim::LineSearch::StrongWolfe});
  const double first_loss = rosenbrock(x).item<double>();
  const auto compiled = compile(closure_of(rosenbrock, x));
  check_values(optimizer.step([&] { return compiled(); }), {first_loss});
  check_values(x, Line(6, 1), within(1e-6));
  BOOST_CHECK_LT(optimizer.iteration_count(), 150);
}

TENON_BACKEND_TEST(lbfgs, backs_away_from_where_the_loss_is_not_finite) {
  const Tensor x = leaf({30});
  const optim::LBFGS optimizer({x}, {.lr = 1000, .max_eval = 200, .line_search_fn = optim::LineSearch::StrongWolfe});
  optimizer.step(closure_of([](const Tensor& at) { return sum(at - 2 * log(at)); }, x));
  check_values(x, {2}, within(1e-3));
}

TENON_BACKEND_TEST(lbfgs, resumes_from_a_checkpoint_and_survives_its_closure) {
  const optim::LBFGSOptions options{.lr = 0.5, .max_iter = 4, .history_size = 3};
  const Tensor x = leaf({0, 0, 0});
  const optim::LBFGS optimizer({x}, options);
  optimizer.step(closure_of(rosenbrock, x));
  const ScratchFile file;
  save_checkpoint(file.path, {.extra = {{"x", x}, {"lbfgs", optimizer}}});
  optimizer.step(closure_of(rosenbrock, x));

  const Tensor y = leaf({9, 9, 9});
  const optim::LBFGS resumed({y}, options);
  load_checkpoint(file.path, {.extra = {{"x", y}, {"lbfgs", resumed}}});
  int calls = 0;
  const auto failing = [&](const Tensor& at) { return ++calls == 2 ? at.view(7) : rosenbrock(at); };
  TENON_CHECK_THROWS(ShapeError, resumed.step(closure_of(failing, y)), "view");
  resumed.step(closure_of(rosenbrock, y));
  check_close(y, x, exact);
}

}  // namespace

}  // namespace tenon::test
