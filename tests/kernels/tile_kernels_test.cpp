// The vector loops of every instruction set, and the short way to them that dense maps take.

#include "tests/kernels/instruction_sets.hpp"
#include "tests/support/layouts.hpp"

#include <algorithm>
#include <cmath>

namespace tenon::test {
namespace {

double sample_variance(const Line& line) { return variance(line, 1); }

TENON_TEST(cpu_tiles, a_variable_limits_the_instruction_set) {
  const DeviceSession session("cpu");
  const ScopedVariable oldest("TENON_CPU_ISA", "baseline");
  BOOST_CHECK(!has_own_products());
  const ScopedVariable unknown("TENON_CPU_ISA", "sse9");
  TENON_CHECK_THROWS(ValueError, ones({3}), "TENON_CPU_ISA", "sse9", "avx2");
}

TENON_TEST(cpu_tiles, exp_of_floats_is_close_from_underflow_to_overflow) {
  Array x{{}, {0, -0.0, inf, -inf, nan, 1e30, -1e30, 88.7228F, 88.7229F, -87.3365F, -87.3366F, -103.9F, -104}};
  for (int step = -7700; step <= 6300; ++step) x.values.push_back(static_cast<float>(step / 70.0));
  x.shape = {x.values.size()};
  const Array expected = mapped(x, [](double value) { return round_to(float32, std::exp(value)); });
  with_each_instruction_set(
      [&] { check_close(exp(to_tensor(x, float32)), expected, Tolerance{.relative = 0x1p-23, .absolute = 0x1p-149}); });
}

TENON_TEST(cpu_tiles, tiny_floats_divide_with_one_rounding) {
  Array x{{96}, {0, -0.0, 1, inf}};
  for (int power = 0; power < 92; ++power)
    x.values.push_back(std::ldexp(power % 2 == 0 ? 1.7F : -1.1F, power / 2 - 149));
  x = mapped(x, [](double value) { return static_cast<float>(value); });
  const Array expected = mapped(x, [](double value) { return static_cast<float>(value) / 3.3F; });
  with_each_instruction_set([&] { check_close(to_tensor(x, float32) / 3.3, expected, exact); });
}

TENON_TEST(cpu_tiles, a_number_serves_as_a_tensor_of_it_does) {
  using Binary = Tensor (*)(const TensorOrScalar&, const TensorOrScalar&);
  with_each_instruction_set([] {
    for (const DType dtype : {float32, float64}) {
      const Tensor x = whole_numbers({91}, dtype);
      x[7].fill_(nan);
      const Tensor twos = full_like(x, 2);
      for (const Binary function : std::initializer_list<Binary>{add, sub, mul, div, minimum, maximum, lt, le, eq}) {
        check_close(function(x, 2), function(x, twos), exact);
        check_close(function(2, x), function(twos, x), exact);
      }
      check_close(where(x > 0, x, 2), where(x > 0, x, twos), exact);
      check_close(where(x > 0, 2, x), where(x > 0, twos, x), exact);
      check_values(1 / (ones({20}, {dtype}) * -0.0), Line(20, -inf));
    }
  });
}

/// Every action of a chain, with values that are read once, read again later, and read by other kinds of step.
Tensor arithmetic(const Tensor& a, const Tensor& b) {
  const Tensor shared = a * b + 0.5;
  const Tensor ratio = (3 - shared) / (b * b + 1) - a;
  const Tensor root = sqrt(-(-2 - a * a)) / 3 - 0.25;
  return maximum(b - 2 / root, shared) * ratio + shared / (root + 4);
}

TENON_TEST(cpu_tiles, a_chain_rounds_as_its_separate_ops_do) {
  with_each_instruction_set([] {
    const auto fused = compile(arithmetic);
    for (const DType dtype : {float32, float64}) {
      for (const Shape& shape : {Shape{1, 3}, Shape{3, 111}, Shape{37, 1501}}) {
        BOOST_TEST_INFO_SCOPE(dtype << shape);
        const Tensor a = randn(shape, {dtype});
        for (const Tensor& b : {randn(shape, {dtype}), randn({shape[1]}, {dtype}), randn({shape[0], 1}, {dtype})}) {
          BOOST_CHECK(are_identical(fused(a, b), arithmetic(a, b)));
        }
      }
    }
  });
}

TENON_TEST(cpu_tiles, an_output_is_not_written_while_its_memory_is_still_to_be_read) {
  const DeviceSession session("cpu");
  const auto step = [](const Tensor& a, const Tensor& b) {
    const Tensor first = b * 2 + 1;
    const Tensor second = a * 3 + first;
    a.copy_(first);
    b.copy_(second);
  };
  const auto fused = compile(step);
  const Tensor a = ones({1000});
  const Tensor b = full({1000}, 2.0);
  fused(a, b);
  fused(a, b);
  check_values(a, Line(1000, 17));
  check_values(b, Line(1000, 32));
}

TENON_TEST(cpu_tiles, copies_and_folds_reach_every_element_once) {
  std::mt19937 random(5);
  const auto highest = [](const Line& line) { return std::ranges::max(line); };
  for (const Shape& shape : {Shape{3, 5}, Shape{150, 7}, Shape{37, 83}, Shape{5, 1100}}) {
    const Array x = mapped(random_array(shape, random, -50, 50), [](double value) { return std::floor(value); });
    for (const int axis : {0, 1}) {
      const Array sums = reduced(x, axis, false, total);
      const Array peaks = reduced(x, axis, true, highest);
      const Array below = zipped(x, peaks, std::minus<>());
      const Array logs = zipped(x, reduced(x, axis, true, log_sum_exp), std::minus<>());
      with_each_instruction_set([&] {
        for (const DType dtype : {float32, float64, int64}) {
          BOOST_TEST_INFO_SCOPE(dtype << shape << ", axis " << axis);
          const Tensor input = to_tensor(x, dtype);
          check_close(sum(input, axis), sums, exact);
          check_close(input - amax(input, axis, {.keepdim = true}), below, exact);
          check_close(input.t().contiguous().t(), x, exact);
          if (dtype != int64) check_close(log_softmax(input, axis), logs);
        }
      });
    }
  }
}

TENON_TEST(cpu_tiles, few_long_rows_are_swept_in_parts_whatever_the_thread_count) {
  std::mt19937 random(6);
  const DeviceSession session("cpu");
  const auto results = [](const Tensor& x, int axis, int threads) {
    const ScopedThreadCount count(threads);
    return std::array{log_softmax(x, axis), var(x, axis)};
  };
  for (const auto& [shape, axis] : {std::pair(Shape{2, 270'001}, 1), std::pair(Shape{40'001, 7}, 0)}) {
    BOOST_TEST_INFO_SCOPE(shape);
    const Array x = random_array(shape, random, -3, 3);
    const auto [logs, variances] = results(to_tensor(x, float64), axis, 3);
    check_close(logs, zipped(x, reduced(x, axis, true, log_sum_exp), std::minus<>()));
    check_close(variances, reduced(x, axis, false, sample_variance));
    const auto alone = results(to_tensor(x, float64), axis, 1);
    BOOST_CHECK(are_identical(logs, alone[0]) && are_identical(variances, alone[1]));
  }
}

TENON_TEST(cpu_tiles, running_statistics_move_once_though_a_batch_is_swept_in_parts) {
  std::mt19937 random(7);
  const DeviceSession session("cpu");
  const Array x = random_array({40'001, 7}, random, 1, 5);
  const Tensor means = ones({7}, {float64});
  const Tensor variances = ones({7}, {float64});
  batch_norm(to_tensor(x, float64), means, variances, {.training = true, .momentum = 0.5});
  const auto halfway = [](double value) { return (1 + value) / 2; };
  check_close(means, mapped(reduced(x, 0, false, average), halfway));
  check_close(variances, mapped(reduced(x, 0, false, sample_variance), halfway));
}

TENON_TEST(cpu_tiles, dense_maps_share_a_kernel_only_where_they_may) {
  DeviceSession session("cpu");
  const Tensor x = arange(6).to(float32);
  const Tensor matrix = x.reshape({2, 3});
  for (int round = 0; round < 2; ++round) {
    session.reset_report();
    const std::array sums{x + x, matrix + matrix};
    BOOST_CHECK_EQUAL(session.report().device_launches, 2);
    check_values(sums[0], {0, 2, 4, 6, 8, 10});
    check_close(sums[1], Array{{2, 3}, {0, 2, 4, 6, 8, 10}});
    check_values(x * x, {0, 1, 4, 9, 16, 25});
    check_values(x + x.to(int32), {0, 2, 4, 6, 8, 10});
    check_values(x.to(float64) + x.to(float64), {0, 2, 4, 6, 8, 10});
    check_values(x.to(float64) + round * 1.0, mapped(to_array(x), [&](double value) { return value + round; }).values);
    check_values(x.slice(0, 1) + x.slice(0, 1), {2, 4, 6, 8, 10});
    check_values(matrix + matrix[0], {0, 2, 4, 3, 5, 7});
    check_values(matrix + x.reshape({3, 2}).t(), {0, 3, 6, 4, 7, 10});
    BOOST_CHECK_EQUAL((x.slice(0, 6) + x.slice(0, 6)).numel(), 0);
  }
  const Profiler profiler;
  const Tensor doubled = x + x;
  check_mentions(printed(profiler.table()), {"add"});
}

TENON_TEST(cpu_tiles, kernels_are_found_again_after_the_cache_overflows) {
  const DeviceSession session("cpu");
  const Tensor x = ones({4200});
  for (int64_t count = 1; count <= x.numel(); ++count) {
    const Tensor part = x.slice(0, 0, count);
    BOOST_REQUIRE_EQUAL((part + part).to_vector<float>().back(), 2);
    BOOST_REQUIRE_EQUAL((x[0] + x[0]).item<int>(), 2);
  }
}

}  // namespace
}  // namespace tenon::test
