// `vmap` against loops, for every op, and the derivatives that are built on it.

#include "tests/ops/op_table.hpp"
#include "tests/support/scopes.hpp"
#include "tests/support/test.hpp"

namespace tenon::test {

namespace {

template <class F>
Tensor looped(const F& function, const Tensor& x) {
  TensorList results;
  for (const Tensor& sample : x.unbind()) results.push_back(function(sample));
  return stack(results);
}

/// With input `mapped` alone differing between two samples, or with all if there is none.
void check_mapped_row(const OpRow& row, std::optional<std::size_t> mapped) {
  BOOST_TEST_INFO_SCOPE(row.name << ", mapping " << (mapped ? std::to_string(*mapped) : "all"));
  const Sample sample(row, row.takes(float64) ? float64 : int64, Layout::Contiguous);
  std::vector<Tensor> inputs = sample.tensors();
  VmapOptions options{.in_dims = {}};
  TensorList variables;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    options.in_dims.push_back(mapped.value_or(i) == i ? std::optional(0) : std::nullopt);
    if (options.in_dims[i])
      inputs[i] =
          stack({inputs[i], sample.is_differentiable(i) ? inputs[i].flatten().flip(0).view_as(inputs[i]) : inputs[i]});
    if (sample.is_differentiable(i)) variables.push_back(inputs[i].requires_grad_());
  }
  const auto with_gradients = [&](const Tensor& y) {
    std::vector<Tensor> all(variables.size());
    if (y.requires_grad())
      all = grad(y, variables, {.grad_outputs = {cos(arange(y.numel())).view(y.shape())}, .allow_unused = true});
    for (std::size_t i = 0; i < all.size(); ++i) all[i] = all[i].defined() ? all[i] : zeros_like(variables[i]);
    all.push_back(y);
    return all;
  };
  Tensor result;
  try {
    result = detail::run_vmap([&](const TensorList& x) { return TensorList{sample.run({x.data(), x.size()})}; }, inputs,
                              options)[0];
  } catch (const ValueError& error) {
    return check_mentions(error.what(), {"values on the host"});
  }
  TensorList each;
  for (const int at : {0, 1}) {
    std::vector<Tensor> own = inputs;
    for (std::size_t i = 0; i < own.size(); ++i) own[i] = options.in_dims[i] ? own[i][at] : own[i];
    each.push_back(sample.run(own));
  }
  const std::vector<Tensor> expected = with_gradients(stack(each));
  const std::vector<Tensor> actual = with_gradients(result);
  for (std::size_t i = 0; i < expected.size(); ++i) check_close(actual[i], expected[i], within(1e-11));
}

TENON_BACKEND_TEST(transforms, every_op_maps_as_a_loop_would) {
  for (const OpRow& row : op_rows()) {
    if (row.family == "random" || row.inputs.empty()) continue;
    check_mapped_row(row, std::nullopt);
    for (std::size_t i = 0; i < row.inputs.size() && row.inputs.size() > 1; ++i) check_mapped_row(row, i);
  }
}

TENON_BACKEND_TEST(transforms, maps_nest_over_any_axes) {
  const Tensor a = randn({4, 3}, float64);
  const Tensor b = randn({4, 5}, float64);
  const auto inner = [](const Tensor& x, const Tensor& y) { return x.dot(y); };
  check_close(vmap(vmap(inner, {.in_dims = {{}, 1}}), {.in_dims = {-1, {}}, .out_dim = 1})(a, b), b.t().mm(a));
  const auto counted = [](const Tensor& x) {
    const Tensor total = ones({2}, float64);
    total[0] += x.sum() * arange(3).sum().item<int>();
    return std::vector{total, ones({1}), x};
  };
  const std::vector<Tensor> results = vmap(counted)(a);
  check_close(results[0], stack({1 + 3 * a.sum(1), ones({4})}, 1));
  check_close(results[1], ones({4, 1}));
  results[2].zero_();
  BOOST_CHECK((a != 0).all().item<bool>());
  BOOST_CHECK_EQUAL(vmap(inner)(a.slice(0, 0, 0), a.slice(0, 0, 0)).shape(), (Shape{0}));
}

TENON_BACKEND_TEST(transforms, per_sample_gradients_eager_compiled_and_frozen) {
  const nn::Sequential model{nn::Conv1d(1, 2, 2), nn::Tanh(), nn::Flatten(0), nn::Linear(6, 3), nn::LayerNorm(3)};
  model.to(float64);
  const auto gradient = [&](const Tensor& x) {
    return nn::parameters_to_vector(grad(cross_entropy(model(x), (x[0][0] > 0).to(int64)), model.parameters()));
  };
  const auto mapped = [&](const Tensor& x) { return vmap(gradient)(x); };
  const auto traced = compile(mapped);
  const auto fixed_step = frozen(mapped);
  for (const int count : {5, 5, 5, 2}) {
    const Tensor x = randn({count, 1, 4}, float64);
    for (const Tensor& result : {mapped(x), traced(x), fixed_step(x)}) check_close(result, looped(gradient, x));
  }
}

TENON_BACKEND_TEST(transforms, gradients_reach_what_a_mapped_function_captures) {
  const auto captured = [](const TensorList& x) {
    const Tensor derived = x[1].sin();
    const auto row = [&](const Tensor& a) {
      return vmap([&](const Tensor& b) { return tanh(a * b * x[1]) * derived; })(a).sum(0);
    };
    return vmap(row)(x[0]);
  };
  const TensorList inputs{randn({3, 2}, {float64, {}, true}), leaf({0.3, -1})};
  BOOST_CHECK(gradcheck(captured, inputs));
  BOOST_CHECK(gradgradcheck(captured, inputs));
  int hook_calls = 0;
  inputs[1].register_hook([&](const Tensor& gradient) {
    ++hook_calls;
    return gradient;
  });
  captured(inputs).sum().backward();
  BOOST_CHECK_EQUAL(hook_calls, 1);

  const Tensor x = inputs[0] * 1;
  const Tensor y = vmap([](const Tensor& a) { return a.sin(); })(x);
  x.detach().zero_();
  TENON_CHECK_THROWS(AutogradError, y.sum().backward(), "vmap", "changed in place");
}

TENON_BACKEND_TEST(transforms, each_sample_draws_its_own_numbers) {
  const auto noisy = [](const Tensor& x) { return checkpoint([](const Tensor& a) { return dropout(a); }, x); };
  const Tensor x = ones({2, 64}, {.requires_grad = true});
  const Tensor y = vmap(noisy)(x);
  BOOST_CHECK(!equal(y[0], y[1]) && !equal(y, vmap(noisy)(x)));
  check_close(grad(y.sum(), x)[0], y);
  const Tensor same = vmap(noisy, {.randomness = Randomness::Same})(x);
  check_close(same[0], same[1]);
}

TENON_BACKEND_TEST(transforms, what_cannot_be_mapped_is_refused) {
  const Tensor x = ones({2, 3}, {.requires_grad = true});
  const Tensor outside = zeros({3});
  const auto run = [&](const TensorFunction& function) { return vmap(function)(x.detach()); };
  TENON_CHECK_THROWS(ValueError, run([](const Tensor& a) { return a * a[0].item<double>(); }), "item", "vmap");
  TENON_CHECK_THROWS(ValueError, run([](const Tensor& a) { return a * ones({3}).add_(a)[0].item<double>(); }), "item",
                     "vmap");
  TENON_CHECK_THROWS(ValueError, run([](const Tensor& a) { return a.neg_(); }), "arguments");
  TENON_CHECK_THROWS(ValueError, run([&](const Tensor& a) { return outside.add_(a); }), "all share");
  TENON_CHECK_THROWS(AutogradError, run([&](const Tensor& a) { return (a * x).sum().backward(), a; }), "tenon::grad");
  TENON_CHECK_THROWS(ShapeError, vmap(std::plus<>())(x, outside), "3 samples", "2");
  check_values(outside, {0, 0, 0});
  Tensor escaped;
  run([&](const Tensor& a) { return escaped = ones({3}).add_(a); });
  TENON_CHECK_THROWS(CompileError, escaped + 1, "no values", "vmap");
}

TENON_BACKEND_TEST(transforms, a_tensor_that_escapes_vmap_never_shows_its_earlier_values) {
  Tensor escaped;
  const auto leak = [&](const Tensor& x) {
    return vmap([&](const Tensor& a) { return escaped = ones({3}).add_(a); })(x);
  };
  const auto use = [&](const Tensor& x) { return leak(x), escaped + 1; };
  const Tensor x = full({2, 3}, 5.0);
  check_values(compile(leak)(x), {6, 6, 6, 6, 6, 6});
  TENON_CHECK_THROWS(CompileError, escaped + 1, "no values", "vmap");
  TENON_CHECK_THROWS(CompileError, compile(use)(x), "no values", "vmap");
  TENON_CHECK_THROWS(CompileError, compile(use, {.freeze = true})(x), "no values", "vmap");
  TENON_CHECK_THROWS(CompileError, vmap(use)(stack({x, x})), "no values", "vmap");
  TENON_CHECK_THROWS(CompileError, escaped + 1, "no values", "vmap");
  TENON_CHECK_THROWS(CompileError, compile([&] { return leak(x), full({}, escaped[0].item<double>()); })(), "no values",
                     "vmap");
}

TENON_BACKEND_TEST(transforms, jacobians_and_products_agree_with_row_by_row_ones) {
  const Tensor x = randn({2, 2}, float64);
  const Tensor v = randn({2, 2}, float64);
  const auto f = [](const Tensor& a) { return linalg::solve(a.mm(a.t()) + eye(2), a[0].sin()).cumsum(0).softmax(0); };
  const Tensor expected = jacobian(f, x);
  check_close(jacrev(f)(x), expected);
  check_close(jacfwd(f)(x), expected);
  check_close(vmap(jacrev(f))(stack({v, x}))[1], expected);
  const auto scalar = [&](const Tensor& a) { return f(a)[1]; };
  const Tensor curvature = hessian(scalar, x);
  check_close(jacfwd(jacrev(scalar))(x), curvature);
  check_close(jacrev(jacfwd(scalar))(x), curvature);

  const auto of_two = [&](const TensorList& a) { return scalar(a[0]) * a[1].square(); };
  const TensorList at{x, tensor(3, float64)};
  const Tensor along = (expected[1] * v).sum();
  check_close(jvp(of_two, at, {v, tensor(1, float64)}).tangent, 9 * along + 6 * scalar(x));
  check_close(vjp(of_two, at).pullback(tensor(2, float64))[0], 18 * expected[1]);
  const std::vector<Tensor> product = hvp(of_two, at, {v, tensor(0, float64)});
  check_close(product[0], 9 * tensordot(curvature, v));
  check_close(product[1], 6 * along);
  check_close(jacrev([](const Tensor& a, const Tensor& /*unused*/) { return a * 2; })(x[0], x)[1], zeros({2, 2, 2}));
}

TENON_BACKEND_TEST(transforms, a_module_runs_with_other_parameters) {
  const nn::Embedding table(3, 2);
  const nn::Sequential model{table, nn::Linear(table.weight)};
  const Tensor own = table.weight;
  const Tensor ensemble = randn({4, 3, 2}, {.requires_grad = true});
  const Tensor y =
      vmap([&](const Tensor& w) { return nn::functional_call(model, {{"0.weight", w}}, arange(3)); })(ensemble);
  check_close(y, ensemble.matmul(ensemble.mT()));
  check_close(grad(y.sum(), ensemble)[0], 2 * ensemble.sum(1, true).expand_as(ensemble));
  TENON_CHECK_THROWS(ValueError, nn::functional_call(model, {{"weight", own}}, arange(3)), "\"weight\"");
  TENON_CHECK_THROWS(DTypeError, nn::functional_call(model, {{"1.weight", own * 2}}, ones({1})), "embedding");
  BOOST_CHECK(model[1].as<nn::Linear>()->weight.is_same(own));
}

}  // namespace

}  // namespace tenon::test
