// Products that share a factor, or that are added up, run as one, whatever else uses their operands.

#include "tests/compiler/scenario.hpp"

#include <random>

namespace tenon::test {
namespace {

std::ptrdiff_t products_in(const Plan& plan) {
  return std::ranges::count_if(plan.kernels,
                               [](const Plan::Kernel& kernel) { return kernel.kind.starts_with("matmul"); });
}

/// An input, and then a weight and a bias for each width. Chains would take narrower inputs.
List layers(std::int64_t rows, const Shape& widths) {
  constexpr std::int64_t features = 264;
  List all{randn({rows, features}, {float64})};
  for (const std::int64_t width : widths)
    all.insert(all.end(), {randn({width, features}, {float64}) / 16, randn({width}, {float64})});
  return all;
}

/// As under autocast, its weight and bias are temporaries.
Tensor layer(const List& x, std::size_t number, bool has_bias = true) {
  return linear(x[0], x[1 + 2 * number] * 1.5, has_bias ? x[2 + 2 * number] * 1.5 : Tensor());
}

TENON_BACKEND_TEST(joint_products, of_one_input) {
  const auto three = [](const List& x) {
    return List{softmax(layer(x, 0), 1), softmax(layer(x, 1), 1), softmax(layer(x, 2), 0)};
  };
  const Plan plan = checked_plan(three, layers(37, {24, 8, 40}));
  if (has_every_kernel()) BOOST_CHECK_EQUAL(products_in(plan), 1);
}

TENON_BACKEND_TEST(joint_products, not_if_a_result_is_seen_or_read_across_its_rows) {
  const auto three = [](const List& x) {
    return List{layer(x, 0), softmax(layer(x, 1).flatten(), 0), softmax(layer(x, 2), 1)};
  };
  BOOST_CHECK_EQUAL(products_in(checked_plan(three, layers(37, {24, 8, 40}))), 3);
}

TENON_BACKEND_TEST(joint_products, that_are_added_up) {
  const List arguments{randn({37, 272}, {float64}), randn({272, 264}, {float64}), randn({37, 280}, {float64}),
                       randn({280, 264}, {float64}), randn({37, 264}, {float64})};
  const auto products_with = [&](Tensor (*total)(const Tensor& a, const Tensor& b, const Tensor& other)) {
    const auto step = [&](const List& x) {
      return List{softmax(total(matmul(x[0] / 16, x[1] * 1.5), matmul(x[2] / 16, x[3] * 1.5), x[4]), 1)};
    };
    return products_in(checked_plan(step, arguments));
  };
  const auto joined = products_with([](const Tensor& a, const Tensor& b, const Tensor& c) { return a + c + b; });
  if (has_every_kernel()) BOOST_CHECK_EQUAL(joined, 1);
  BOOST_CHECK_EQUAL(products_with([](const Tensor& a, const Tensor& b, const Tensor&) { return a - b; }), 2);
  BOOST_CHECK_EQUAL(products_with([](const Tensor& a, const Tensor& b, const Tensor&) { return (a + b) * a; }), 2);
  BOOST_CHECK_EQUAL(products_with([](const Tensor& a, const Tensor& b, const Tensor&) { return a + flip(b, 0); }), 2);
}

Tensor used_somehow(const Tensor& y, unsigned way) {
  switch (way) {
    case 0: return y;
    case 1: return softmax(y.flatten(), 0);
    case 2: return softmax(y.t(), 1);
    case 3: return softmax(y.unflatten(1, {-1, 8}).transpose(0, 1), 2);
    case 4: return softmax(y.narrow(1, 3, 4).narrow(0, 2, 5), 1);
    case 5: return softmax(y.flatten().narrow(0, y.size(1) - 2, 4), 0);
    case 6: return cumsum(y, 1);
    case 7: return softmax(matmul(y, y.t()) / 16, 1);
    case 8: return softmax(flip(y, 1), 1);
    default: return softmax(y, 1);
  }
}

TENON_BACKEND_TEST(joint_products, random_blocks_and_their_gradients) {
  int with_fewer_products = 0;
  for (unsigned seed = 0; seed < (session.device().id().starts_with("cuda") ? 12U : 150U); ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    const auto block = [seed](const List& given) {
      std::mt19937 random(seed);
      List x;
      for (const Tensor& each : given) x.push_back(each.detach().requires_grad_());
      List inner = x;
      inner[0] = layer_norm(x[0], {x[0].size(1)});
      Tensor loss = zeros({}, {float64});
      List results;
      for (std::size_t number = 0; number < 3; ++number) {
        const Tensor y = used_somehow(layer(inner, random() % 8 == 0 ? 0 : number, random() % 4 != 0), random() % 20);
        loss = loss + square(y).sum();
        if (random() % 4 == 0) results.push_back(y.detach());
      }
      for (const Tensor& gradient : grad(loss, x, {.allow_unused = true})) {
        if (gradient.defined()) results.push_back(layer_norm(gradient, {gradient.size(-1)}, {.eps = 1}));
      }
      return results;
    };
    const Plan plan = checked_plan(block, layers(9 + seed % 30, {272, seed % 5 == 0 ? 8 : 288, 264}));
    with_fewer_products += products_in(plan) < 7 ? 1 : 0;
  }
  if (has_every_kernel()) BOOST_CHECK_GT(with_fewer_products, 0);
}

TENON_BACKEND_TEST(joint_products, around_attention_under_autocast) {
  const auto scenario = [](Trial& trial) {
    const List layers_of_block = layers(96, {128, 64, 64});
    List x;
    for (const Tensor& each : layers_of_block) x.push_back(each.to(float32).requires_grad_());
    const StepFunction step = trial.step([](const List& given) {
      const Autocast half(bfloat16);
      const Tensor h = layer_norm(given[0], {given[0].size(1)});
      const auto heads = [&](std::size_t number) {
        return linear(h, given[1 + 2 * number], given[2 + 2 * number]).view({2, 48, -1, 64}).transpose(1, 2);
      };
      const Tensor mixed = scaled_dot_product_attention(heads(0), heads(1), heads(2), {.enable_gqa = true});
      List results = grad(square(mixed.to(float32)).sum() / 64, given);
      for (Tensor& gradient : results) gradient = gradient * 2;
      return results;
    });
    for (int call = 0; call < 3; ++call) trial.see(step(x));
  };
  check_as_eager(scenario, tolerance_of(bfloat16));
}

}  // namespace
}  // namespace tenon::test
