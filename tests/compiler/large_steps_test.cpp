// The passes that only steps over millions of elements get, and only on a device. Each plan's results are checked too.

#include "tests/compiler/scenario.hpp"
#include "tests/support/test_backend.hpp"

#include <algorithm>

namespace tenon::test {
namespace {

/// Sums of these are exact in any order.
Tensor large_input(const Shape& shape = {4, 1366, 768}) { return randint(-2, 3, shape).to(float32); }

Tensor below_maximum(const Tensor& x) { return x - amax(x, -1, {.keepdim = true}); }

std::string checked_kinds(const StepFunction& function, const List& arguments) {
  const List expected = function(arguments);
  const auto step = compile(function);
  const List results = step(arguments);
  for (std::size_t i = 0; i < results.size(); ++i) BOOST_CHECK_MESSAGE(equal(results[i], expected[i]), "result " << i);
  return kinds_of(step.plan());
}

bool add_device_test(const std::string& path, void (*body)()) {
  const SessionBody in_session = [body](DeviceSession& /*session*/) { body(); };
  add_test(path + "/test", [=] { run_in_session(TestDevice().device, {.strict = true}, in_session); });
  return add_test(path + "/cuda", [=] { run_in_session(Device("cuda"), {.strict = true}, in_session); });
}

List with_column_sums(const List& x) {
  const Tensor y = below_maximum(x[0]);
  return {y, (y * x[1]).sum({0, 1}), y.flatten(0, 1).sum(0), x[0].sum({0, 1})};
}

void a_map_takes_its_sums() {
  const auto function = [](const List& x) {
    const Tensor y = x[0] * x[1];
    return List{y, y.flatten(0, 1).sum(0) + 1};
  };
  BOOST_CHECK_EQUAL(checked_kinds(function, {large_input(), large_input()}), "rows");
}

void a_total_is_taken_in_parts_beside_column_sums() {
  const auto totals = [](const Tensor& error) { return abs(error).sum() * 2 + error.sum(); };
  const auto function = [&](const List& x) {
    const Tensor total = totals(x[0] - x[1]);
    const Tensor slope = (x[0] - x[1]) * 2;
    return List{total, slope, slope.sum({0, 1})};
  };
  const List arguments{large_input() / 2, large_input() / 2};
  for (const Tensor& argument : arguments) argument.trunc_();
  BOOST_CHECK_EQUAL(checked_kinds(function, arguments), "rows reduce");
  const auto needed_by_the_columns = [&](const List& x) {
    const Tensor total = totals(x[0] - x[1]);
    return List{total, ((x[0] - x[1]) * sign(total)).sum({0, 1})};
  };
  BOOST_CHECK(checked_kinds(needed_by_the_columns, arguments).ends_with(" reduce"));
}

void rows_take_column_sums() {
  BOOST_CHECK_EQUAL(checked_kinds(with_column_sums, {large_input(), large_input()}), "rows+sums");
}

void rows_take_a_column_sum_that_is_cast() {
  const auto function = [](const List& x) {
    const Tensor y = below_maximum(x[0]).to(bfloat16);
    return List{y, y.flatten(0, 1).sum(0).to(float32)};
  };
  BOOST_CHECK_EQUAL(checked_kinds(function, {large_input()}), "rows+sums map");
}

void a_map_writes_along_one_axis() {
  const auto function = [](const List& x) {
    const Tensor y = x[0] * x[1];
    return List{y, y.t().contiguous()};
  };
  BOOST_CHECK_EQUAL(checked_kinds(function, {large_input({700, 601}), large_input({700, 601})}), "map map");
}

void an_epilogue_does_not_read_across_the_batch() {
  const auto function = [](const List& x) { return List{matmul(x[0], x[0]) * x[1].permute({2, 0, 1})}; };
  BOOST_CHECK_EQUAL(checked_kinds(function, {large_input({70, 64, 64}), large_input({64, 64, 70})}), "matmul map");
}

void other_reductions_stay_apart() {
  const Tensor x = large_input();
  const auto of_one_axis = [](const List& in) { return List{below_maximum(in[0]), in[0].sum(0)}; };
  BOOST_CHECK_EQUAL(checked_kinds(of_one_axis, {x}), "rows reduce");
  const auto needed_by_the_rows = [](const List& in) { return List{below_maximum(in[0] + in[0].sum({0, 1}))}; };
  BOOST_CHECK_EQUAL(checked_kinds(needed_by_the_rows, {x}), "reduce rows");
}

void half_gradients_are_widened_once() {
  const auto train = [](bool compiles) {
    manual_seed(0);
    List weights(3);
    for (Tensor& weight : weights) weight = randn({1 << 20}, {.requires_grad = true});
    const optim::AdamW optimizer(weights);
    const Tensor x = large_input({3, 2, 1 << 20}).to(bfloat16);
    const auto eager = [&] {
      optimizer.zero_grad();
      Tensor loss = zeros({});
      for (int i = 0; i < 3; ++i) loss = loss + sum(x[i] * weights[i].to(bfloat16));
      loss.backward();
      clip_grad_norm_(weights, 1.0);
      optimizer.step();
    };
    const auto step = compile(eager);
    compiles ? step() : eager();
    const Tensor gradient = weights[0].grad().clone();
    if (!compiles) return gradient;
    // The update reads the half gradients, and is the only kernel that writes the gradients.
    const Plan plan = step.plan();
    const auto does_all = [](const Plan::Kernel& kernel) {
      const auto count = [&](const char* op) { return std::ranges::count(kernel.ops, op); };
      return count("AdamW") >= 3 && count("to") == count("AdamW") && count("clip_grad_norm_") == count("AdamW");
    };
    BOOST_CHECK_MESSAGE(std::ranges::any_of(plan.kernels, does_all), plan);
    return gradient;
  };
  check_close(train(true), train(false));
}

void results_lend_their_memory_until_written() {
  const auto function = [](const Tensor& x) { return cumsum(cumsum(cumsum(x, 0), 1), 0); };
  const auto step = compile(function);
  const Tensor x = large_input({9, 1 << 20});
  for (int call = 0; call < 3; ++call) BOOST_CHECK(equal(step(x), function(x)));
  BOOST_CHECK_LT(step.plan().arena_bytes, x.numel() * sizeof(float) * 3 / 2);
  for (const int64_t rows : {8, 7, 6, 9})
    BOOST_CHECK(equal(step(x.narrow(0, 0, rows)), function(x.narrow(0, 0, rows))));
}

void a_transpose_stays_out_of_rows() {
  const Tensor x = large_input({700, 1030});
  const auto after_copy = [](const List& in) { return List{below_maximum(in[0].t().contiguous())}; };
  BOOST_CHECK_EQUAL(checked_kinds(after_copy, {x}), "reduce map");
  // One op whose operands lie crosswise.
  const Tensor given = large_input({1030, 700}).t();
  const auto gradient = [&](const Tensor& upstream) {
    const Tensor leaf = x.detach().requires_grad_();
    return grad(log_softmax(leaf, 1), {leaf}, {.grad_outputs = {upstream}})[0];
  };
  check_close(gradient(given), gradient(given.contiguous()));
}

void sums_keep_a_short_innermost_axis() {
  for (const Shape& shape : {Shape{2051, 193, 3}, Shape{3, 70'001, 5}, Shape{1, 110'003, 10}}) {
    for (const DType dtype : {float32, bfloat16}) {
      BOOST_TEST_INFO_SCOPE(dtype << shape);
      const Tensor x = large_input(shape);
      BOOST_CHECK(equal(x.to(dtype).sum(1), x.transpose(1, 2).contiguous().sum(2).to(dtype)));
    }
  }
}

void sums_of_rows_from_a_table() {
  const auto function = [](const List& x) { return List{(index_select(x[0], 0, x[1]) * x[2]).sum(0)}; };
  checked_kinds(function, {large_input({301, 7, 9}), randint(301, {20'011}), large_input({20'011, 7, 1})});
}

void a_deep_product_before_a_lookup() {
  const auto function = [](const List& x) { return List{matmul(x[0], x[1]) + index_select(x[2], 0, x[3])}; };
  checked_kinds(function,
                {large_input({130, 9001}), large_input({9001, 200}), large_input({50, 200}), randint(50, {130})});
}

TENON_BACKEND_TEST(large_steps, instance_norm_reads_its_operands_once) {
  const List x{randn({5, 70, 3001}).requires_grad_(), randn({70}).requires_grad_(), randn({70}).requires_grad_(),
               randn({5, 70, 3001})};
  const auto function = [](const List& in) {
    return grad(instance_norm(in[0], {.weight = in[1], .bias = in[2]}), {in[0], in[1], in[2]},
                {.grad_outputs = {in[3]}});
  };
  const auto step = compile(function);
  const List actual = step(x);
  const List expected = function({x[0].to(float64), x[1].to(float64), x[2].to(float64), x[3].to(float64)});
  for (std::size_t i = 0; i < actual.size(); ++i) check_close(actual[i], expected[i], within(1e-4));
  if (session.device().backend().prefers_channels_last({}, float32)) return;
  const auto is_large = [&](const Plan::Kernel& kernel) {
    return !kernel.shape.empty() && kernel.shape.back() == 3001;
  };
  BOOST_CHECK_EQUAL(std::ranges::count_if(step.plan().kernels, is_large), 1);
}

const std::array large_steps{
    add_device_test("large_steps/sums_keep_a_short_innermost_axis", sums_keep_a_short_innermost_axis),
    add_device_test("large_steps/sums_of_rows_from_a_table", sums_of_rows_from_a_table),
    add_device_test("large_steps/a_deep_product_before_a_lookup", a_deep_product_before_a_lookup),
    add_device_test("large_steps/a_transpose_stays_out_of_rows", a_transpose_stays_out_of_rows),
    add_device_test("large_steps/results_lend_their_memory_until_written", results_lend_their_memory_until_written),
    add_device_test("large_steps/a_map_takes_its_sums", a_map_takes_its_sums),
    add_device_test("large_steps/a_total_is_taken_in_parts_beside_column_sums",
                    a_total_is_taken_in_parts_beside_column_sums),
    add_device_test("large_steps/rows_take_column_sums", rows_take_column_sums),
    add_device_test("large_steps/rows_take_a_column_sum_that_is_cast", rows_take_a_column_sum_that_is_cast),
    add_device_test("large_steps/a_map_writes_along_one_axis", a_map_writes_along_one_axis),
    add_device_test("large_steps/an_epilogue_does_not_read_across_the_batch",
                    an_epilogue_does_not_read_across_the_batch),
    add_device_test("large_steps/other_reductions_stay_apart", other_reductions_stay_apart),
    add_device_test("large_steps/half_gradients_are_widened_once", half_gradients_are_widened_once),
};

TENON_TEST(large_steps, no_kernel_is_compiled_for_a_plan_that_is_sure_to_change) {
  std::mutex mutex;
  std::vector<backend::OpKind> prepared;
  const auto note = [&](const backend::Op& op) {
    const std::scoped_lock lock(mutex);
    prepared.push_back(op.kind);
  };
  const TestSession refusing({}, {.refused = {backend::OpKind::FusedMatmul}, .on_prepare = note});
  const Tensor x = randn({40, 40});
  prepared.clear();
  compile([&] { return tanh(matmul(cumsum(x, 0), x)); })();
  BOOST_REQUIRE_EQUAL(prepared.size(), 4U);
  BOOST_CHECK(prepared[0] == backend::OpKind::FusedMatmul);
}

TENON_TEST(large_steps, the_cpu_gathers_from_one_plane_at_a_time) {
  const DeviceSession session("cpu");
  const auto function = [](const List& x) { return List{(gather(x[0], 1, x[1].expand({64, -1})) * x[2]).sum(0)}; };
  const auto kinds = [&](int64_t pixels) {
    return checked_kinds(function, {large_input({64, pixels}), randint(pixels, {1, 900}), large_input({64, 900})});
  };
  BOOST_CHECK_EQUAL(kinds(16'384), "gather reduce");
  BOOST_CHECK_EQUAL(kinds(500), "gather reduce");
  const auto by_lines = [](const List& x) { return List{(index_select(x[0], 0, x[1]) * x[2]).sum(0)}; };
  BOOST_CHECK_EQUAL(checked_kinds(by_lines, {large_input({500, 64}), randint(500, {900}), large_input({900, 64})}),
                    "reduce");
}

TENON_TEST(large_steps, a_refusal_of_column_sums_costs_no_other_fusion) {
  const TestSession refusing({}, {.refused = {backend::OpKind::RowsAndColumnSums}});
  const std::string kinds = checked_kinds(with_column_sums, {large_input(), large_input()});
  BOOST_CHECK_EQUAL(kinds, "rows reduce batch");
}

}  // namespace
}  // namespace tenon::test
