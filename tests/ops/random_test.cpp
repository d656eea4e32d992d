// Distributions, seeds and determinism. The seeds are fixed, and the bounds are five standard errors or more.

#include "tests/support/scopes.hpp"
#include "tests/support/test.hpp"

#include <cmath>

namespace tenon::test {
namespace {

constexpr int64_t draws = 40'000;
constexpr Tolerance share_error{.absolute = 0.0125};

/// How often each of the first `count` integers occurs.
Tensor shares(const Tensor& positions, int64_t count) {
  return mean(one_hot(positions.flatten(), count).to(float64), 0);
}

Tensor exact_draws() {
  TensorList all;
  for (const DType dtype : floating_dtypes) all.push_back(rand({67}, {dtype}).to(float64));
  const Tensor weights = arange(1.0, 9.0);
  for (const Tensor& x : {randint(-5, int64_t{1} << 40, {33}), randperm(50), bernoulli(weights / 9),
                          dropout(weights, 0.5), multinomial(weights, 20, {.replacement = true})}) {
    all.push_back(x.to(float64));
  }
  return cat(all);
}

TENON_BACKEND_TEST(draws, a_seed_gives_the_same_on_every_backend) {
  manual_seed(42);
  const Tensor discrete = exact_draws();
  const Tensor normal = randn({1001});
  const Tensor wide_normal = randn({1001}, {float64});
  const DeviceSession host("cpu");
  check_close(discrete, exact_draws(), exact);
  check_close(normal, randn({1001}));
  check_close(wide_normal, randn({1001}, {float64}));
}

TENON_BACKEND_TEST(draws, seeds_and_calls_differ) {
  manual_seed(7);
  const Tensor first = rand({8});
  BOOST_CHECK(!any(rand({8}) == first).item<bool>());
  manual_seed(7 + (std::uint64_t{1} << 32));
  BOOST_CHECK(!any(rand({8}) == first).item<bool>());
  manual_seed(7);
  check_close(rand({8}), first, exact);
}

TENON_BACKEND_TEST(draws, do_not_depend_on_layout_or_threads) {
  const auto draw = [](const Tensor& x, int threads) {
    const ScopedThreadCount count(threads);
    manual_seed(3);
    return x.uniform_();
  };
  check_close(draw(empty({400, 300}).t(), 4), draw(empty({300, 400}), 1), exact);
}

TENON_BACKEND_TEST(draws, like_a_tensor_keep_its_layout) {
  const Tensor images = empty({2, 3, 4, 5}).to(channels_last);
  for (const auto like : std::array<Tensor (*)(const Tensor&, const TensorOptions&), 2>{rand_like, randn_like}) {
    manual_seed(3);
    const Tensor noise = like(images, {});
    BOOST_CHECK_EQUAL(noise.strides(), images.strides());
    manual_seed(3);
    check_close(noise, like(images.contiguous(), {}), exact);
  }
}

TENON_BACKEND_TEST(draws, uniform) {
  for (const DType dtype : floating_dtypes) {
    const Tensor x = rand({draws}, {dtype}).to(float64);
    check_values(shares((x * 4).to(int64), 4), Line(4, 0.25), share_error);
    check_values(mean(x[Slice{1}] * x[Slice{0, -1}]), {0.25}, share_error);
  }
  check_values(shares((empty({draws}).uniform_(-2, 2) + 2).to(int64), 5), {0.25, 0.25, 0.25, 0.25, 0}, share_error);
}

TENON_BACKEND_TEST(draws, normal) {
  for (const Tensor& x : {randn({draws}), randn({draws}, {float64}), (empty({draws}).normal_(5, 3) - 5) / 3}) {
    check_values(stack({mean(x), std(x), mean(x[Slice{1}] * x[Slice{0, -1}])}), {0, 1, 0},
                 Tolerance{.absolute = 0.025});
    for (const double bound : {-1.0, 0.5, 2.0}) {
      check_values(mean((x < bound).to(float64)), {std::erfc(-bound / std::sqrt(2)) / 2}, share_error);
    }
  }
}

TENON_BACKEND_TEST(draws, integers) {
  check_values(shares(randint(-1, 2, {draws}) + 1, 3), Line(3, 1.0 / 3), share_error);
  check_values(shares(bernoulli(full({draws}, 0.2)).to(int64), 2), {0.8, 0.2}, share_error);

  constexpr int64_t third = int64_t{1} << 40;
  check_values(shares(floor_divide(randint(3 * third, {draws}), third), 3), Line(3, 1.0 / 3), share_error);
  TENON_CHECK_THROWS(IndexError, to_array(bernoulli(tensor({0.5, 1.5}))), "bernoulli", "[0, 1]");
  const Tensor order = randperm(draws);
  check_values(mean((order[Slice{1}] > order[Slice{0, -1}]).to(float64)), {0.5}, share_error);
}

TENON_BACKEND_TEST(draws, multinomial) {
  const Tensor weights = tensor({2.0, 0.0, 6.0, 2.0});
  check_values(shares(multinomial(weights, draws, {.replacement = true}), 4), {0.2, 0, 0.6, 0.2}, share_error);
  const Tensor pairs = multinomial(weights.expand({draws, 4}), 2);
  check_values(shares(pairs.select(1, 0), 4), {0.2, 0, 0.6, 0.2}, share_error);
  check_values(shares(pairs.select(1, 1), 4), {0.35, 0, 0.3, 0.35}, share_error);
  BOOST_CHECK(!any(pairs.select(1, 0) == pairs.select(1, 1)).item<bool>());
  for (const bool replacement : {false, true}) {
    for (const Tensor& bad : {tensor({1.0, -0.5}), tensor({1.0, nan}), tensor({1.0, inf}), zeros({2})}) {
      TENON_CHECK_THROWS(IndexError, to_array(multinomial(bad, 1, {replacement})), "multinomial");
    }
  }
  TENON_CHECK_THROWS(IndexError, to_array(multinomial(weights, 4)), "multinomial");
}

TENON_BACKEND_TEST(draws, dropout_uses_one_mask_both_ways) {
  const Tensor x = leaf(Line(draws, 3));
  const Tensor y = dropout(x, 0.25);
  check_values(shares(round(y).to(int64), 5), {0.25, 0, 0, 0, 0.75}, share_error);
  check_close(grad(y.sum(), {x})[0] * 3, y);
}

/// At p = 0.5 each element is a sign, so the mean of a product of independent ones has a deviation of 1 / 1024.
TENON_BACKEND_TEST(draws, dropout_masks_are_uncorrelated) {
  const auto signs = [] { return dropout(ones({1 << 20}), 0.5) - 1; };
  const auto check_is_noise = [](const Tensor& x) { BOOST_CHECK_SMALL(x.mean().item<double>(), 5.0 / 1024); };
  const Tensor first = signs();
  const Tensor second = signs();
  check_is_noise(first);
  for (const int64_t lag : {1, 2, 3, 13, 64, 377, 768, 4096, 46'368, 1 << 16}) {
    BOOST_TEST_INFO_SCOPE("lag " << lag);
    const Tensor pairs = first * roll(first, {lag}, {0});
    check_is_noise(pairs);
    check_is_noise(pairs * roll(pairs, {5}, {0}));
    check_is_noise(first * roll(second, {lag - 1}, {0}));
  }
}

TENON_BACKEND_TEST(determinism, a_run_repeats_bit_for_bit) {
  session.set_options({.strict = has_every_kernel(), .deterministic = true});
  const ScopedThreadCount threads(4);
  const auto run = [] {
    manual_seed(9);
    const Tensor table = randn({7, 16}, {.requires_grad = true});
    const Tensor tokens = randint(7, {20'000});
    const Tensor hidden = layer_norm(dropout(embedding(tokens, table), 0.1), {16});
    const Tensor loss = cross_entropy(linear(hidden, table), tokens);
    const Tensor totals = scatter_add(zeros({7, 16}), 0, randint(7, hidden.shape()), hidden);
    return cat(
        {grad(loss, {table})[0].flatten(), totals.flatten(), loss.flatten(), cumsum(hidden.flatten(), 0)[Slice{-1}]});
  };
  const Tensor first = run();
  for (int repeat = 0; repeat < 2; ++repeat) check_close(run(), first, exact);
}

}  // namespace
}  // namespace tenon::test
