// What the op table cannot say about products: placement, copies, and the hand-run backward pass.

#include "tests/support/test.hpp"
#include "tests/support/test_backend.hpp"

namespace tenon::test {
namespace {

TENON_BACKEND_TEST(linear, hand_run_layers_match_autograd) {
  for (const DType dtype : {float32, float64}) {
    for (const Device& origin : {Device::cpu(), session.device()}) {
      for (const Shape& shape : {Shape{4}, Shape{5, 4}, Shape{2, 1, 3, 4}}) {
        BOOST_TEST_INFO_SCOPE(dtype << " on " << origin << ", " << shape);
        const TensorOptions options{dtype, origin, true};
        const TensorList inputs{randn(shape, options), randn({3, 4}, options), randn({3}, options),
                                randn({2, 3}, options)};
        session.reset_report();
        const Tensor hidden = linear_forward(inputs[0], inputs[1], inputs[2]);
        const Tensor y = linear_forward(hidden, inputs[3]);
        const Tensor upstream = randn_like(y);
        const LinearGradients outer = linear_backward(upstream, hidden, inputs[3], {.bias = false});
        const LinearGradients inner = linear_backward(outer.input, inputs[0], inputs[1]);
        BOOST_CHECK(!outer.bias.defined());
        if (has_every_kernel()) BOOST_CHECK_EQUAL(session.report().downloads.count, 0);

        const std::vector<Tensor> expected = grad(y, inputs, {.grad_outputs = {upstream}});
        const std::array found{inner.input, inner.weight, inner.bias, outer.weight};
        for (std::size_t i = 0; i < found.size(); ++i) {
          BOOST_CHECK_EQUAL(found.at(i).device(), session.device());
          check_close(found.at(i), expected[i]);
        }
      }
    }
  }
}

/// Few of the terms are not 0, which keeps every sum exact in bfloat16.
TENON_BACKEND_TEST(matmul, large_half_products_of_odd_sizes) {
  const auto sparse = [](const Shape& shape) {
    return where(rand(shape) < 0.03, randint(-1, 2, shape), 0).to(bfloat16);
  };
  const auto layer = [](const TensorList& x) { return linear(x[0], x[1], x[2]); };
  const auto stacks = [](const TensorList& x) { return matmul(x[0].transpose(1, 2), x[1]); };
  const auto check = [&](const auto& function, const std::vector<Shape>& shapes) {
    std::vector<Tensor> given;
    for (const Shape& shape : shapes) given.push_back(sparse(shape));
    const Tensor seed = sparse(function(given).shape());
    const auto results = [&](DType dtype) {
      std::vector<Tensor> leaves;
      for (const Tensor& x : given) leaves.push_back(x.to(dtype).detach().requires_grad_());
      const Tensor y = function(leaves);
      BOOST_CHECK(y.is_contiguous());
      std::vector<Tensor> all = grad(y, leaves, {.grad_outputs = {seed.to(dtype)}});
      all.push_back(y.detach());
      return all;
    };
    const std::vector<Tensor> expected = results(float32);
    for (const std::vector<Tensor>& found : {results(bfloat16), compile(results)(bfloat16)}) {
      for (std::size_t i = 0; i < found.size(); ++i)
        BOOST_CHECK_MESSAGE(equal(found[i].to(float32), expected[i]), shapes[0] << ", result " << i);
    }
  };
  check(layer, {{3, 401, 901}, {1003, 901}, {1003}});
  check(stacks, {{4, 648, 651}, {4, 648, 656}});
}

TENON_TEST(matmul, reaches_tensor_cores_in_whole_vectors) {
  std::vector<backend::Op> products;
  const TestSession test({}, {.on_prepare = [&](const backend::Op& op) {
                           if (op.kind == backend::OpKind::Matmul) products.push_back(op);
                         }});
  const Tensor x = ones({1201, 901}, {.dtype = bfloat16, .requires_grad = true});
  linear(x, ones({1003, 901}, {.dtype = bfloat16, .requires_grad = true})).backward(ones({1201, 1003}, {bfloat16}));
  BOOST_REQUIRE_EQUAL(products.size(), 3U);
  for (const backend::Op& op : products) {
    for (const backend::Operand& matrix : {op.inputs[0], op.inputs[1], op.outputs[0]})
      BOOST_CHECK_EQUAL(std::ranges::max(matrix.strides) % 8, 0);
  }
}

TENON_BACKEND_TEST(matmul, copies_no_transposed_or_broadcast_operand) {
  const Tensor a = ones({3, 4, 5});
  const Tensor b = ones({6, 4});
  session.reset_report();
  const Tensor y = matmul(a.transpose(1, 2), b.t());
  if (has_every_kernel()) BOOST_CHECK_EQUAL(session.report().device_launches, 1);
  check_close(y, filled({3, 5, 6}, 4));
}

TENON_BACKEND_TEST(matmul, keeps_every_bit_of_float32_factors_of_any_size) {
  constexpr int64_t side = 600;
  const Tensor order = randperm(side);
  const Tensor permutation = eye(side).index_select(1, order);
  // From subnormal numbers to the greatest.
  const Tensor scales = pow(2, linspace(-148, 126, side, {.dtype = float64})).unsqueeze(1);
  const Tensor x = ((rand({side, side}, {.dtype = float64}) + 1) * scales).to(float32);
  BOOST_CHECK(equal(matmul(x, permutation), x.index_select(1, order)));
  BOOST_CHECK(equal(matmul(permutation.t(), x), x.index_select(0, order)));
}

TENON_BACKEND_TEST(matmul, keeps_infinities_and_nans_to_their_rows) {
  const Tensor x = ones({520, 600});
  x[3][17].fill_(inf);
  x[200][599].fill_(-inf);
  x[519][0].fill_(NAN);
  const Tensor expected = x.sum(1, true).expand({520, 528});
  BOOST_CHECK(allclose(matmul(x, ones({600, 528})), expected, {.rtol = 0, .atol = 0, .equal_nan = true}));
}

TENON_BACKEND_TEST(matmul, into_a_callers_tensor_allocates_no_result) {
  const Tensor a = ones({256, 2});
  const Tensor out = full({256, 256}, nan);
  session.device().reset_peak_stats();
  const std::size_t before = session.device().pool_stats().allocated_bytes;
  matmul_out(out, a, a.t());
  BOOST_CHECK_LT(session.device().pool_stats().peak_allocated_bytes - before, out.numel() * sizeof(float));
  check_close(out, filled({256, 256}, 2));
}

TENON_BACKEND_TEST(matmul, gradients_may_overwrite_their_own_operands) {
  const Tensor a = tensor({{1.0, 2.0}, {3.0, 4.0}});
  const Tensor b = tensor({{5.0, 6.0}, {7.0, 8.0}});
  matmul_backward_out({a, b}, eye(2), a, b);
  check_values(a, {5, 7, 6, 8});
  check_values(b, {1, 3, 2, 4});
}

TENON_BACKEND_TEST(products, many_rows_of_ragged_widths) {
  for (const DType dtype : {float32, bfloat16}) {
    for (const auto& [depth, columns] : {std::pair{15, 7}, {3, 64}, {100, 1}, {31, 127}}) {
      // Only a GPU changes its kernel for so many.
      const std::int64_t rows = session.device().id().starts_with("cuda") ? 600'011 : 131;
      BOOST_TEST_INFO_SCOPE(dtype << ", " << depth << " by " << columns);
      const auto results = [&](DType type, const std::vector<Tensor>& given) {
        std::vector<Tensor> x;
        x.reserve(given.size());
        for (const Tensor& each : given) x.push_back(each.to(type).detach().requires_grad_());
        const Tensor y = linear(x[0], x[1], x[2]);
        std::vector<Tensor> all = grad(y, {x[0], x[1]}, {.grad_outputs = {x[3].detach()}});
        all.push_back(y.detach());
        return all;
      };
      // Their sums are exact in float32.
      const std::vector given{randint(-2, 3, {rows, depth}), randint(-2, 3, {columns, depth}),
                              randint(-2, 3, {columns}), randint(-2, 3, {rows, columns})};
      const std::vector<Tensor> actual = results(dtype, given);
      const std::vector<Tensor> expected = results(float64, given);
      for (std::size_t i = 0; i < actual.size(); ++i) BOOST_CHECK(equal(actual[i], expected[i].to(dtype)));
    }
  }
}

TENON_BACKEND_TEST(products, a_stack_of_deep_and_ragged_ones) {
  const std::int64_t depth = session.device().id().starts_with("cuda") ? 4099 : 41;
  const Tensor a = randint(-2, 3, {7, depth, 23});
  const Tensor b = randint(-2, 3, {7, depth, 201});
  const Tensor expected = matmul(a.to(float64).mT(), b.to(float64));
  for (const DType dtype : {float32, bfloat16})
    BOOST_CHECK(equal(matmul(a.to(dtype).mT(), b.to(dtype)), expected.to(dtype)));
}

TENON_BACKEND_TEST(products, einsum_puts_the_last_axis_along_memory) {
  const Tensor weights = randn({3, 4, 5});
  const Tensor x = randn({2, 3, 5});
  const Tensor y = einsum("idk,bik->bid", {weights, x});
  BOOST_CHECK_EQUAL(y.strides().back(), 1);
  check_close(y, (weights * x.unsqueeze(2)).sum(-1), within(1e-5));
}

TENON_BACKEND_TEST(products, einsum_takes_the_cheapest_pair_first) {
  const std::vector x{randn({40, 50}, {float64}), randn({50, 60}, {float64}), randn({60}, {float64})};
  const auto step = compile([&] { return einsum("ij,jk,k->i", x); });
  check_close(step(), matmul(matmul(x[0], x[1]), x[2]), within(1e-12));
  for (const Plan::Kernel& kernel : step.plan().kernels) BOOST_CHECK_NE(kernel.shape, (Shape{40, 60}));
}

}  // namespace
}  // namespace tenon::test
