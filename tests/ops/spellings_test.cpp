// The forms that users of PyTorch and LibTorch type, and those that must not compile.

#include "tests/support/test.hpp"

#include <numbers>

namespace tenon::test {

namespace {

template <class T>
constexpr bool sums_with = requires(const Tensor& x, T last) { x.sum(0, last); };
// `x.sum(0, 1)` could be two axes, or an axis and `keepdim`.
static_assert(sums_with<bool> && !sums_with<int>);

TENON_BACKEND_TEST(spellings, sizes_and_options) {
  const Tensor x = arange(6, float64).view(2, 3);
  BOOST_CHECK_EQUAL(Shape(x.sizes().vec()), (Shape{2, 3}));
  BOOST_CHECK_EQUAL(x.sum(-1, true).shape(), (Shape{2, 1}));
  BOOST_CHECK_EQUAL(x.permute(1, 0).stride(-1), 3);
  BOOST_CHECK_EQUAL(x.unsqueeze(0).mT().shape(), (Shape{1, 3, 2}));
  BOOST_CHECK_EQUAL(ones(3).expand_as(x).shape(), x.shape());
  for (const Tensor& y : {zeros({3}, float64), ones({1}, x.options()), x.new_zeros({2}), x.new_full({1}, 2),
                          arange(2).type_as(x), arange(2).sum(float64), mean(arange(2), 0, true, float64),
                          arange(2).to(x.options()), ones(2).softmax(0, float64)}) {
    BOOST_CHECK_EQUAL(y.dtype(), float64);
  }
  BOOST_CHECK(x.to("cpu").is_cpu());
  check_close(dropout(x, 0.5, false), x);
  check_close(nn::Sequential(nn::ReLU(), nn::Tanh())(x), x.tanh());
  const auto [values, positions] = x.max(1);
  check_values(values + positions, {4, 7});
}

TENON_BACKEND_TEST(spellings, a_norm_takes_one_size_in_braces) {
  BOOST_CHECK_EQUAL(nn::LayerNorm({8}).weight.shape(), Shape{8});
  BOOST_CHECK_EQUAL(nn::RMSNorm({8}).weight.shape(), Shape{8});
}

TENON_BACKEND_TEST(spellings, the_input_of_reciprocal_may_change_in_place) {
  const Tensor x = leaf({2});
  const Tensor shifted = x + 2;
  const Tensor y = shifted.reciprocal();
  shifted.fill_(1);
  check_values(grad(y, x)[0], {-1.0 / 16});
}

TENON_BACKEND_TEST(spellings, gradients) {
  const Tensor x = leaf({1, 2});
  check_values(grad(x.square().sum(), x)[0], {2, 4});
  x.square().backward(tensor({1, 10}, float64));
  check_values(x.grad(), {2, 40});
  optim::SGD({x}, 0.5).step();
  check_values(x, {0, -18});
}

TENON_BACKEND_TEST(spellings, in_place_forms_write_through_views_and_keep_gradients) {
  const Tensor x = leaf({0, 1, 2});
  const Tensor y = x.clone();
  y.slice(0, 1).log2_().lerp_(tensor({4, 3}, float64), 0.5).addcmul_(x.slice(0, 1), x.slice(0, 1), 2);
  check_values(y, {0, 4, 10});
  y.sum().backward();
  check_values(x.grad(), {1, 4 + 0.5 / std::numbers::ln2, 8 + 0.25 / std::numbers::ln2});
  TENON_CHECK_THROWS(DTypeError, arange(2).sqrt_(), "sqrt_");
  TENON_CHECK_THROWS(AutogradError, x.exp_(), "leaf");
}

TENON_TEST(spellings, an_accessor_follows_strides) {
  const Tensor x = zeros({2, 3}, Device::cpu()).t();
  const auto elements = x.accessor<float, 2>();
  elements[2][0] = 5;
  check_values(x, {0, 0, 0, 0, 5, 0});
  TENON_CHECK_THROWS(ShapeError, (x.accessor<float, 1>()), "accessor");
}

TENON_BACKEND_TEST(spellings, several_index_tensors_are_assigned_to) {
  const Tensor x = zeros({2, 3});
  const Tensor rows = tensor({0, 1});
  const Tensor columns = tensor({-1, 0});
  x.index({rows, columns}) = tensor({1.0, 2.0});
  x.index({Slice{}, tensor({true, false, true})}) += 10;
  std::vector<Index> entries;
  entries.emplace_back(1);
  entries.emplace_back(columns);
  x.index(entries) *= 2;
  x.index_put_({tensor({0, 0}), 1}, 3, true);
  check_values(x, {10, 6, 11, 24, 0, 20});
  const Tensor copy = x.index({rows, columns});
  copy.zero_();
  check_values(x.index({rows, columns}), {11, 24});
}

TENON_TEST(spellings, a_bad_position_among_several_tensors_is_named) {
  const DeviceSession session(Device::cpu());
  const Tensor x = zeros({2, 3});
  // As an offset, the pair would lie inside the tensor.
  TENON_CHECK_THROWS(IndexError, x.index({tensor({0}), tensor({3})}), "index");
  TENON_CHECK_THROWS(ShapeError, x.index({tensor({0, 1}), tensor({0, 1, 2})}), "[2]", "[3]");
}

}  // namespace

}  // namespace tenon::test
