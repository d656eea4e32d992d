// Views share elements, and history follows writes through them.

#include "tests/support/test.hpp"

namespace tenon::test {
namespace {

TENON_BACKEND_TEST(aliasing, views_share_elements) {
  const Tensor x = zeros({2, 3});
  session.reset_report();
  const std::vector<Tensor> views{x.reshape({3, 2}),
                                  x.view({-1}),
                                  x.flatten(),
                                  x.unsqueeze(0).squeeze(),
                                  x.t(),
                                  x.permute({1, 0}),
                                  x.expand({2, 2, 3}),
                                  x.slice(1, 0, 3, 2),
                                  x.narrow(0, 1, 1),
                                  x[-1],
                                  x.diagonal(),
                                  x.split(2, 1)[1],
                                  x.chunk(2)[1],
                                  x.detach(),
                                  x.index({ellipsis, 1})};
  BOOST_CHECK_EQUAL(session.report().device_launches, 0);
  const std::vector<Tensor> copies{x.clone(), x.t().contiguous(), x.t().reshape({6}), x.to(float64), x[tensor({0})]};
  x.fill_(1);
  for (const Tensor& view : views) check_close(view, filled(view.shape(), 1));
  for (const Tensor& copy : copies) check_close(copy, filled(copy.shape(), 0));
  BOOST_CHECK(x.contiguous().is_same(x) && x.to(float32).is_same(x) && x.to(x.device()).is_same(x));
}

TENON_BACKEND_TEST(aliasing, assignment_copies_to_temporaries_and_rebinds_names) {
  const Tensor x = zeros({2, 2});
  x[0] = tensor({1, 2});
  x[1][-1] = 5;
  Tensor row = x[1];
  row = ones({3});
  check_values(x, {1, 2, 0, 5});
  check_values(row, {1, 1, 1});
}

TENON_BACKEND_TEST(aliasing, a_write_reaches_the_history_of_base_and_siblings) {
  const Tensor x = leaf({1, 2, 3});
  const Tensor scale = leaf({10});
  const Tensor base = x.clone();
  const Tensor sibling = base[Slice{1}];
  base[Slice{0, 2}].mul_(scale);
  const auto of_base = grad(base.sum(), {x, scale}, {.retain_graph = true});
  check_values(of_base[0], {10, 10, 1});
  check_values(of_base[1], {3});
  const auto of_sibling = grad(sibling.sum(), {x, scale});
  check_values(of_sibling[0], {0, 10, 1});
  check_values(of_sibling[1], {2});
}

TENON_BACKEND_TEST(aliasing, a_plain_tensor_gains_history) {
  const Tensor x = leaf({2, 3});
  const Tensor canvas = zeros({2, 2}, {float64});
  const Tensor column = canvas.t()[1];
  canvas.diagonal() = x * x;
  BOOST_CHECK(canvas.requires_grad() && column.requires_grad());
  check_values(grad(column.sum(), {x})[0], {0, 6});
}

TENON_BACKEND_TEST(aliasing, overwritten_elements_get_no_gradient) {
  const Tensor x = leaf({1, 2, 3});
  const Tensor y = x * 2;
  y[1] = 0;
  check_values(grad(y.sum(), {x}, {.retain_graph = true})[0], {2, 0, 2});
  y.uniform_();
  check_values(grad(y.sum(), {x})[0], {0, 0, 0});
}

TENON_BACKEND_TEST(aliasing, writes_are_twice_differentiable) {
  const auto written = [](const TensorList& x) {
    const Tensor y = x[0].t().clone();
    y[0].mul_(y[1].clone());
    y.diagonal().pow_(2);
    y.select(1, 0).div_(x[0][1]);
    return y * y;
  };
  const Tensor x = leaf({1, 2, 3, 4}, {2, 2});
  BOOST_CHECK(gradcheck(written, {x}));
  BOOST_CHECK(gradgradcheck(written, {x}));
}

TENON_BACKEND_TEST(aliasing, leaves_are_written_only_under_no_grad) {
  const Tensor x = leaf({1, 2});
  TENON_CHECK_THROWS(AutogradError, x.add_(1), "add_", "leaf", "NoGrad");
  TENON_CHECK_THROWS(AutogradError, x[0].zero_(), "zero_", "leaf");
  TENON_CHECK_THROWS(AutogradError, x.normal_(), "normal_", "leaf");
  TENON_CHECK_THROWS(AutogradError, x.index_add_(0, tensor({0, 1}), x.detach()), "index_add_", "leaf");
  check_values(x, {1, 2});
  Tensor untracked;
  {
    const NoGrad no_grad;
    x -= 1;
    untracked = x[0];
  }
  TENON_CHECK_THROWS(AutogradError, untracked.add_(1), "add_", "NoGrad");
  check_values(x, {0, 1});
  BOOST_CHECK(x.is_leaf() && x.requires_grad());
}

TENON_BACKEND_TEST(aliasing, broadcast_views_cannot_be_written) {
  const Tensor x = ones({1, 2});
  const Tensor wide = x.expand({2, 2});
  TENON_CHECK_THROWS(ValueError, wide.add_(1), "add_", "broadcast", "clone");
  TENON_CHECK_THROWS(ValueError, wide.copy_(x), "copy_", "broadcast");
  TENON_CHECK_THROWS(ValueError, wide.uniform_(), "uniform_", "broadcast");
  TENON_CHECK_THROWS(ValueError, wide.scatter_(0, tensor({{0}}), 5), "scatter_", "broadcast");
  TENON_CHECK_THROWS(ValueError, matmul_out(wide, wide, wide), "matmul_out", "broadcast");
  check_values(x, {1, 1});
}

}  // namespace
}  // namespace tenon::test
