// Each pass, seen through the plan that it leaves. Every plan's results are checked too.

#include "tests/compiler/scenario.hpp"
#include "tests/support/test_backend.hpp"

namespace tenon::test {
namespace {

void check_kinds(const Plan& plan, const std::string& expected) {
  if (has_every_kernel()) BOOST_CHECK_EQUAL(kinds_of(plan), expected);
}

void check_kernels(const std::string& expected, const std::vector<Shape>& shapes, const StepFunction& function,
                   Where where = Where::current()) {
  BOOST_TEST_INFO_SCOPE("line " << where.line());
  List arguments;
  for (const Shape& shape : shapes) arguments.push_back(randn(shape, {float64}));
  check_kinds(checked_plan(function, arguments), expected);
}

/// `results` is a list of expressions in `x`, which has random tensors of the given shapes.
#define TENON_CHECK_KERNELS(expected, shapes, ...) \
  check_kernels(expected, shapes, [](const List& x) { return List{__VA_ARGS__}; })

const std::vector<Shape> squares_and_row{{6, 6}, {6, 6}, {6}};
const std::vector<Shape> tall{{600, 40}, {600, 40}};

TENON_BACKEND_TEST(dead_work, unread_results) {
  TENON_CHECK_KERNELS("map", squares_and_row, (cumsum(matmul(x[0], x[1]), 0), x[0] + 1));
  TENON_CHECK_KERNELS("", squares_and_row, (exp(x[0]), x[0].t()));
}

TENON_BACKEND_TEST(dead_work, overwritten_results) {
  TENON_CHECK_KERNELS("map", squares_and_row, matmul(x[0], x[1]).copy_(x[0]));
  TENON_CHECK_KERNELS("scan map", squares_and_row, [&] {
    Tensor y = cumsum(x[0], 0);
    y.select(0, 1).zero_();
    return y;
  }());
}

TENON_BACKEND_TEST(repeated_work, is_done_once) {
  TENON_CHECK_KERNELS("scan map", squares_and_row, cumsum(x[0], 0) * cumsum(x[0], 0));
}

TENON_BACKEND_TEST(repeated_work, stops_at_a_write) {
  TENON_CHECK_KERNELS("scan map scan map", squares_and_row, [&] {
    const Tensor before = cumsum(x[0], 0);
    x[0] += 1;
    return before * cumsum(x[0], 0);
  }());
  TENON_CHECK_KERNELS("scan scan map", squares_and_row, [&] {
    const Tensor changed = cumsum(x[0], 0);
    const Tensor kept = cumsum(x[0], 0);
    return changed.add_(1) * kept;
  }());
}

TENON_BACKEND_TEST(repeated_work, results_stay_apart) {
  TENON_CHECK_KERNELS("scan scan", squares_and_row, cumsum(x[0], 0), cumsum(x[0], 0));
}

TENON_BACKEND_TEST(inlining, through_views) {
  TENON_CHECK_KERNELS("map", squares_and_row, exp(x[0]).t() + sin(x[1]).reshape({36}).reshape({6, 6}));
  TENON_CHECK_KERNELS("map", squares_and_row, exp(x[0]).diagonal() * tanh(x[1]).select(1, 2) + flip(x[2] * 2, 0));
  TENON_CHECK_KERNELS("map", squares_and_row, x[0] * (x[2] + 1) + full({6, 6}, 2.0));
}

TENON_BACKEND_TEST(inlining, into_reductions) {
  TENON_CHECK_KERNELS("reduce", tall, (exp(x[0]) * x[1]).sum(0));
  TENON_CHECK_KERNELS("reduce", tall, sqrt(pow(x[0] - x[1], 2).mean()));
}

TENON_BACKEND_TEST(inlining, costly_maps_are_not_repeated) {
  TENON_CHECK_KERNELS("map map", squares_and_row, x[0] * exp(x[2]));
}

TENON_TEST(inlining, the_host_makes_short_rows_once_for_all_their_readers) {
  const DeviceSession session("cpu");
  const auto function = [](const List& x) {
    const Tensor apart = x[0].unsqueeze(0) - x[0].unsqueeze(1);
    const Tensor first = cumsum(apart.square().sum(2), 0).unsqueeze(2);
    return List{(apart * cumsum((apart * first).sum(2), 0).unsqueeze(2)).sum(1)};
  };
  const auto subtracts = [](const Plan::Kernel& kernel) { return std::ranges::count(kernel.ops, "sub") > 0; };
  BOOST_CHECK_EQUAL(std::ranges::count_if(checked_plan(function, {rand({90, 3}, {float64})}).kernels, subtracts), 1);
}

TENON_BACKEND_TEST(inlining, stops_at_a_write) {
  TENON_CHECK_KERNELS("map map", squares_and_row, x[0].copy_(exp(x[0]).t()));
  TENON_CHECK_KERNELS("map map", squares_and_row, [&] {
    const Tensor before = exp(x[0]);
    x[0] *= 2;
    return before.t() + x[0];
  }());
}

TENON_BACKEND_TEST(inlining, keeps_the_rounding_of_narrow_dtypes) {
  const auto step = compile([](const Tensor& x) { return (x.to(bfloat16) + 1).to(float32) + x.to(uint8); });
  check_values(step(tensor(std::vector<float>{0.001F, 200.7F})), {1, 402}, exact);
  check_kinds(step.plan(), "map");
}

TENON_BACKEND_TEST(merging, maps_with_several_results) {
  TENON_CHECK_KERNELS("map", squares_and_row, x[0].mul_(x[1]), exp(x[0]).reshape({36}) + 1, x[1].add_(x[0]));
  TENON_CHECK_KERNELS("map", squares_and_row, exp(x[0]), sin(x[0]));
}

TENON_BACKEND_TEST(merging, reductions) {
  TENON_CHECK_KERNELS("reduce", tall, x[0].sum(0), (x[0] * x[1]).sum(0));
  TENON_CHECK_KERNELS("rows", tall, exp(x[0]) / exp(x[0]).sum(1, {.keepdim = true}));
  TENON_CHECK_KERNELS("rows", tall, x[0] * rsqrt(x[0].square().mean(1, {.keepdim = true}) + 1e-6) * x[1]);
  TENON_CHECK_KERNELS("reduce map", tall, x[0] - x[0].mean(0));
  TENON_CHECK_KERNELS("reduce map", squares_and_row, x[0] - x[0].sum(1));
}

TENON_BACKEND_TEST(merging, long_chains_are_cut) {
  const auto chain = [](const List& x) {
    Tensor y = x[0];
    for (int i = 0; i < 300; ++i) y = sin(y) + i * 0.01;
    return List{y};
  };
  const Plan plan = checked_plan(chain, {randn({5}, {float64})});
  BOOST_CHECK_EQUAL(plan.recorded_launches, 600);
  if (has_every_kernel()) BOOST_CHECK(plan.kernels.size() > 1 && plan.kernels.size() < 20);
}

TENON_BACKEND_TEST(product_epilogues, maps_after_a_product) {
  TENON_CHECK_KERNELS("matmul+map", squares_and_row, tanh(linear(x[0], x[1], x[2])) * x[0]);
  TENON_CHECK_KERNELS("matmul+map", squares_and_row, relu(matmul(x[0], x[1])).t() + x[2]);
  TENON_CHECK_KERNELS("matmul+map matmul", squares_and_row, matmul(relu(matmul(x[0], x[1])), x[1]));
}

TENON_TEST(product_epilogues, add_a_bias_once_by_each_method_of_the_cpu) {
  const DeviceSession session("cpu");
  const auto function = [](const List& x) {
    return List{tanh(linear(x[0], x[1], x[2])) * x[2], relu(x[2] + matmul(x[0], x[3]))};
  };
  for (const auto& [rows, depth, columns] :
       {std::array{1, 300, 70}, {3, 600, 600}, {50, 9, 3}, {50, 700, 130}, {20, 2100, 30}}) {
    checked_plan(function, {randn({rows, depth}, {float64}) / 30, randn({columns, depth}, {float64}),
                            randn({columns}, {float64}), randn({depth, columns}, {float64})});
  }
}

TENON_BACKEND_TEST(product_epilogues, never_write_to_a_factor) {
  TENON_CHECK_KERNELS("matmul map", squares_and_row, x[0].add_(matmul(x[0], x[1])));
}

TENON_BACKEND_TEST(batching, one_program_over_many_tensors) {
  const std::vector<Shape> shapes{{3}, {4, 5}, {}, {7, 1, 2}};
  TENON_CHECK_KERNELS("batch", shapes, x[0].mul_(2), x[1].mul_(3), x[2].mul_(4), x[3].mul_(5));
  TENON_CHECK_KERNELS("batch", shapes, x[0].sum(), x[1].sum(), x[3].sum());
}

TENON_BACKEND_TEST(batching, not_across_a_dependency) {
  TENON_CHECK_KERNELS("map scan map", squares_and_row, exp(cumsum(exp(x[0]), 0)));
}

TENON_BACKEND_TEST(batching, a_users_optimizer) {
  const auto update = [](const List& x) {
    for (std::size_t i = 0; i < x.size(); i += 3) {
      const Tensor& momentum = x[i + 2];
      momentum.mul_(0.9).add_(x[i + 1] * 0.1);
      x[i] -= 0.01 * sign(momentum);
    }
    return List{};
  };
  std::vector<Shape> shapes;
  for (int i = 0; i < 120; ++i) shapes.push_back({i / 3 + 2, 3});
  check_kernels("batch", shapes, update);
}

TENON_BACKEND_TEST(write_through, products_that_are_joined) {
  TENON_CHECK_KERNELS("matmul matmul", squares_and_row, cat({matmul(x[0], x[1]), matmul(x[1], x[0])}, 1));
  TENON_CHECK_KERNELS("matmul", squares_and_row, x[1].t().copy_(matmul(x[0], x[0])));
}

TENON_BACKEND_TEST(write_through, not_over_what_is_still_read) {
  TENON_CHECK_KERNELS("matmul map", squares_and_row, x[0].copy_(matmul(x[0], x[1])));
  TENON_CHECK_KERNELS("scan matmul+map", squares_and_row, [&] {
    const Tensor product = matmul(x[0], x[0]);
    Tensor sums = cumsum(x[1], 0);
    x[1].copy_(product);
    return sums;
  }());
}

TENON_TEST(recomputation, activations_are_kept_once_where_memory_is_scarce) {
  constexpr int layers = 8;
  constexpr std::size_t bytes = 16 << 20;
  const auto network = [](const List& x) {
    const Tensor scales = x[1].detach().requires_grad_();
    Tensor y = x[0];
    for (int i = 0; i < layers; ++i) y = matmul(sin(y), scales);
    return grad(y.mean(), {scales});
  };
  const auto arguments = [] { return List{randn({bytes / 16, 2}, {float64}), eye(2, {float64})}; };
  const OpKinds as_for_large_products{backend::OpKind::FusedMatmul, backend::OpKind::Chain};
  {
    const TestSession scarce({}, {.refused = as_for_large_products, .capacity = 48 * bytes});
    BOOST_CHECK_LT(checked_plan(network, arguments()).arena_bytes, (layers + 4) * bytes);
  }
  const TestSession plentiful({}, {.refused = as_for_large_products, .capacity = 128 * bytes});
  const auto step = compile(network);
  step(arguments());
  BOOST_CHECK_GT(step.plan().arena_bytes, (layers + 4) * bytes);
}

TENON_BACKEND_TEST(recomputation, a_checkpoint_still_saves_memory) {
  const auto arena_bytes = [](bool checkpoints) {
    const TensorFunction block = [](const Tensor& x) {
      Tensor y = x;
      for (int i = 0; i < 6; ++i) y = sin(cumsum(y, 1));
      return y;
    };
    const auto network = [&](const List& x) {
      const Tensor input = x[0].detach().requires_grad_();
      Tensor y = input;
      for (int i = 0; i < 12; ++i) y = checkpoints ? checkpoint(block, y) : block(y);
      return grad(y.sum(), {input});
    };
    return checked_plan(network, {randn({4096, 1}, {float64})}).arena_bytes;
  };
  BOOST_CHECK_LT(arena_bytes(true), arena_bytes(false) * 2 / 3);
}

TENON_BACKEND_TEST(in_place, a_large_result_takes_its_inputs_memory) {
  constexpr std::size_t bytes = 16 << 20;
  const auto function = [](const List& x) { return List{cumsum(softmax(cumsum(x[0], 1), 1), 1)}; };
  const Plan plan = checked_plan(function, {randn({bytes / 128, 16}, {float64})});
  if (has_every_kernel()) BOOST_CHECK_LT(plan.arena_bytes, bytes * 3 / 2);
}

TENON_BACKEND_TEST(arena, memory_is_used_again) {
  constexpr std::size_t bytes = 1024 * sizeof(double);
  const auto chain = [](const List& x) {
    Tensor y = x[0];
    for (int i = 0; i < 200; ++i) y = cumsum(y * 1e-3, 0);
    return List{y};
  };
  const Plan plan = checked_plan(chain, {randn({1024}, {float64})});
  BOOST_CHECK_GE(plan.arena_bytes, bytes);
  BOOST_CHECK_LE(plan.arena_bytes, (session.device() == Device::cpu() ? 2 : 32) * bytes);
}

TENON_TEST(arena, the_host_adds_up_the_terms_of_an_unrolled_loop_as_they_come) {
  const DeviceSession session("cpu");
  const auto function = [](const List& x) {
    Tensor y = x[0];
    Tensor total = zeros({100}, {float64});
    for (int turn = 0; turn < 12; ++turn) {
      for (int i = 0; i < 8; ++i) y = cumsum(y, 1) / 50;
      total = total + cumsum(y, 0).sum(0);
    }
    return List{total};
  };
  BOOST_CHECK_LE(checked_plan(function, {randn({100, 100}, {float64})}).arena_bytes, 5 * 80'000);
}

TENON_BACKEND_TEST(arena, fused_values_take_none) {
  const Plan plan = checked_plan([](const List& x) { return List{exp(sin(x[0]) + 1)}; }, {randn({99})});
  if (has_every_kernel()) BOOST_CHECK_EQUAL(plan.arena_bytes, 0);
}

}  // namespace
}  // namespace tenon::test
