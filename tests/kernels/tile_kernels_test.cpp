// The vector loops of every instruction set, and the short way to them that dense maps take.

#include "tests/compiler/scenario.hpp"
#include "tests/kernels/instruction_sets.hpp"
#include "tests/support/layouts.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

namespace tenon::test {
namespace {

double sample_variance(const Line& line) { return variance(line, 1); }

TENON_TEST(cpu_tiles, a_variable_limits_the_instruction_set) {
  const DeviceSession session("cpu");
  const ScopedVariable oldest("TENON_CPU_ISA", "baseline");
  BOOST_CHECK_EQUAL(Device::cpu().info().name.find("AVX"), std::string::npos);
  const ScopedVariable unknown("TENON_CPU_ISA", "sse9");
  TENON_CHECK_THROWS(ValueError, ones({3}), "TENON_CPU_ISA", "sse9", "avx2");
}

TENON_TEST(cpu_tiles, powers_of_two_are_close_from_underflow_to_overflow_and_exact_for_whole_numbers) {
  Array x{{}, {}};
  for (int step = -1530; step <= 1300; ++step) x.values.push_back(static_cast<float>(step / 10.0));
  x.shape = {x.values.size()};
  const Array whole = mapped(x, [](double value) { return std::round(value); });
  const auto powers = [](const Array& exponents) {
    return mapped(exponents, [](double value) { return round_to(float32, std::exp2(value)); });
  };
  with_each_instruction_set([&] {
    check_close(exp2(to_tensor(x, float32)), powers(x), Tolerance{.relative = 0x1p-23, .absolute = 0x1p-149});
    check_close(exp2(to_tensor(whole, float32)), powers(whole), exact);
  });
}

TENON_TEST(cpu_tiles, exp_of_floats_is_close_from_underflow_to_overflow) {
  Array x{{}, {0, -0.0, inf, -inf, nan, 1e30, -1e30, 88.7228F, 88.7229F, -87.3365F, -87.3366F, -103.9F, -104}};
  for (int step = -7700; step <= 6300; ++step) x.values.push_back(static_cast<float>(step / 70.0));
  x.shape = {x.values.size()};
  const Array expected = mapped(x, [](double value) { return round_to(float32, std::exp(value)); });
  with_each_instruction_set(
      [&] { check_close(exp(to_tensor(x, float32)), expected, Tolerance{.relative = 0x1p-23, .absolute = 0x1p-149}); });
}

TENON_TEST(cpu_tiles, tanh_erf_and_log_of_floats_are_close_in_every_binade) {
  Array x{{}, {0, -0.0, inf, -inf, nan, 1, 0.625, 0x1p-149, 0x1p-126, 0x1.fffffep127, -1}};
  for (int step = -3000; step <= 3000; ++step) x.values.push_back(static_cast<float>(step / 290.0));
  for (int step = -1480; step <= 1270; ++step) x.values.push_back(static_cast<float>(std::exp2(step / 10.0)));
  for (int step = -300; step <= 300; ++step) x.values.push_back(1 + step * 0x1p-23);
  x.shape = {x.values.size()};
  using Function = std::pair<Tensor (*)(const Tensor&), double (*)(double)>;
  for (const auto& [found, reference] : {Function{tanh, std::tanh}, {erf, std::erf}, {log, std::log}}) {
    const Array expected = mapped(x, reference);
    with_each_instruction_set([&, function = found] {
      check_close(function(to_tensor(x, float32)), expected, Tolerance{.relative = 0x1.8p-23, .absolute = 0x1p-149});
    });
  }
  with_each_instruction_set([] { check_values(1 / cat({tanh(tensor({-0.0F})), erf(tensor({-0.0F}))}), {-inf, -inf}); });
}

TENON_TEST(cpu_tiles, lgamma_of_floats_is_close_in_every_binade_and_near_its_zeros) {
  Array x{{}, {0, -0.0, inf, -inf, nan, -1, -2.5, 8, 0x1p-149}};
  for (int step = -300; step <= 3000; ++step) x.values.push_back(static_cast<float>(step / 290.0));
  for (int step = -1480; step <= 1200; ++step) x.values.push_back(static_cast<float>(std::exp2(step / 10.0)));
  for (int step = -300; step <= 300; ++step) x.values.insert(x.values.end(), {1 + step * 0x1p-23, 2 + step * 0x1p-22});
  x.shape = {x.values.size()};
  const Array expected = mapped(x, [](double value) { return std::lgamma(value); });
  with_each_instruction_set([&] { check_close(lgamma(to_tensor(x, float32)), expected, Tolerance{0x1.8p-23, 0}); });
}

TENON_TEST(cpu_tiles, tiny_floats_divide_with_one_rounding) {
  Array x{{96}, {0, -0.0, 1, inf}};
  for (int power = 0; power < 92; ++power)
    x.values.push_back(std::ldexp(power % 2 == 0 ? 1.7F : -1.1F, power / 2 - 149));
  x = mapped(x, [](double value) { return static_cast<float>(value); });
  const Array expected = mapped(x, [](double value) { return static_cast<float>(value) / 3.3F; });
  with_each_instruction_set([&] { check_close(to_tensor(x, float32) / 3.3, expected, exact); });
}

TENON_TEST(cpu_tiles, remainders_are_exact_for_quotients_of_any_size) {
  std::mt19937 random(4);
  std::uniform_real_distribution<double> mantissa(-2, 2);
  for (const DType dtype : {float32, float64}) {
    Array a{{}, {0, -0.0, 1, -1, inf, nan, 5, -6, 0x1p-149, 3}};
    Array b{{}, {3, 3, inf, 0, 2, 1, nan, 3, 1, 0x1p-149}};
    for (int i = 0; i < 64 * 60; ++i) {
      const double divisor = round_to(dtype, std::ldexp(mantissa(random), i % 9 * 20 - 140));
      // Most lie within a rounding of a multiple, where the quotient can come out too large.
      const double multiple = std::ldexp(mantissa(random), i / 64);
      a.values.push_back(round_to(dtype, divisor * (i % 4 == 0 ? multiple : std::round(multiple))));
      b.values.push_back(divisor);
    }
    a.shape = b.shape = {a.values.size()};
    const Array expected = zipped(a, b, [](double x, double y) { return std::fmod(x, y); });
    with_each_instruction_set([&] {
      check_close(fmod(to_tensor(a, dtype), to_tensor(b, dtype)), expected, exact);
      check_values(1 / fmod(tensor({-6.0, 6.0}, {dtype}), 3), {-inf, inf});
    });
  }
}

TENON_TEST(cpu_tiles, integers_divide_exactly_within_32_bits_and_past_them) {
  using std::int64_t;
  for (const int64_t largest : {int64_t{100}, int64_t{INT32_MAX}, int64_t{1} << 31, int64_t{1} << 32, INT64_MAX}) {
    std::vector<int64_t> dividends;
    std::vector<int64_t> divisors;
    std::vector<int64_t> quotients;
    std::vector<int64_t> rests;
    for (int64_t less = 0; less < 30; ++less) {
      for (const int64_t divisor :
           {int64_t{1}, int64_t{-1}, int64_t{3}, int64_t{-7}, largest / 3, largest - 1, -largest}) {
        for (const int64_t dividend : {largest - less, less - largest, less}) {
          dividends.push_back(dividend);
          divisors.push_back(divisor);
          quotients.push_back(dividend / divisor);
          rests.push_back(dividend % divisor);
        }
      }
    }
    with_each_instruction_set([&] {
      BOOST_CHECK(div(tensor(dividends), tensor(divisors), {RoundingMode::Trunc}).to_vector<int64_t>() == quotients);
      BOOST_CHECK(fmod(tensor(dividends), tensor(divisors)).to_vector<int64_t>() == rests);
    });
  }
}

TENON_TEST(cpu_tiles, every_instruction_set_draws_the_same_bits) {
  const auto draws = [] {
    manual_seed(3);
    return cat({randint(std::int64_t{1} << 62, {1029}), randint(std::int64_t{1} << 62, {3})}).to_vector<std::int64_t>();
  };
  const DeviceSession session("cpu");
  const std::vector<std::int64_t> expected = draws();
  with_each_instruction_set([&] {
    BOOST_CHECK(draws() == expected);
    // Philox4x32-10's published block for a key and a counter of 0 begins with these two words.
    manual_seed(0);
    BOOST_CHECK_EQUAL(rand({}, {float64}).item<double>(), static_cast<double>(0xe169c58d'6627e8d5U >> 11U) * 0x1p-53);
  });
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

/// With a value for each row and one for each column in every place of a chain, and sums along both.
std::vector<Tensor> centred(const Tensor& x, const Tensor& by_row, const Tensor& by_column, int axis) {
  const Tensor scaled = (by_row - x) * by_column + by_row;
  const Tensor deviation = scaled - scaled.sum(axis, {.keepdim = true}) - by_column;
  return {by_column - deviation * by_row, (deviation * x).sum(axis), maximum(x, by_row) - by_row};
}

TENON_TEST(cpu_tiles, choices_and_bounds_give_the_bits_of_their_separate_ops) {
  const auto function = [](const Tensor& a, const Tensor& b, const Tensor& by_row) {
    const Tensor shared = a <= by_row;
    return std::vector{where(a < b, a, b),
                       where(~(a >= 0), 2, b),
                       where((a == b) | (b > 1), by_row, -0.0),
                       where(shared & (a != b), a, by_row),
                       where(((a < 1) & (b < 1)) | ~(a * b > 0), b, a),
                       where(by_row > 0, a, 3),
                       shared.to(a.dtype()),
                       relu6(a - b) * b,
                       where(a > a.sum(1, {.keepdim = true}), b, a).amax(1)};
  };
  with_each_instruction_set([&] {
    for (const auto& [dtype, bits] : {std::pair{float32, int32}, {float64, int64}}) {
      const Tensor values = tensor(std::vector{0.0, -0.0, 1.0, -1.0, 7.0, inf, -inf, nan}).to(dtype);
      const auto drawn = [&](const Shape& shape) -> Tensor { return values[randint(8, shape)]; };
      const auto is_same = [&, as = bits](const Tensor& x, const Tensor& y) {
        return equal(isnan(x), isnan(y)) && equal(where(isnan(x), 0, x).view(as), where(isnan(y), 0, y).view(as));
      };
      for (const int64_t width : {3, 70, 1500}) {
        const std::array x{drawn({9, width}), drawn({9, width}), drawn({9, 1})};
        BOOST_CHECK(std::ranges::equal(compile(function)(x[0], x[1], x[2]), function(x[0], x[1], x[2]), is_same));
      }
    }
  });
}

TENON_TEST(cpu_tiles, chains_take_lines_of_any_length_and_number) {
  with_each_instruction_set([] {
    for (const std::int64_t width : {32, 33, 48, 49, 67, 128, 259, 341, 1001, 1030}) {
      for (const auto& [lines, axis] : {std::pair(2, 1), {7, 0}, {23, 1}, {150, 0}, {150, 1}}) {
        const DType dtype = (width + lines) % 3 == 0 ? float64 : float32;
        BOOST_TEST_INFO_SCOPE(dtype << ", " << lines << " x " << width << ", axis " << axis);
        const Tensor x = whole_numbers({lines, width + lines % 2}, dtype).narrow(1, 0, width);
        const Tensor by_row = whole_numbers({lines, 2}, lines == 23 ? bfloat16 : dtype).narrow(1, 1, 1);
        const Tensor by_column = whole_numbers({width}, lines == 7 ? bfloat16 : dtype);
        const auto expected = centred(x.to(int64), by_row.to(int64), by_column.to(int64), axis);
        const auto step = compile([&, along = axis] { return centred(x, by_row, by_column, along); });
        BOOST_CHECK(std::ranges::equal(step(), expected, are_identical));
        BOOST_CHECK(std::ranges::equal(centred(x, by_row, by_column, axis), expected, are_identical));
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
  for (const Shape& shape : {Shape{3, 5}, Shape{150, 7}, Shape{35, 16}, Shape{19, 30}, Shape{37, 83}, Shape{5, 1100}}) {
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

TENON_TEST(cpu_tiles, few_rows_of_many_short_runs_are_reduced_as_their_dense_copies_are) {
  const DeviceSession session("cpu");
  const auto results = [](const Tensor& x, const Tensor& weight) {
    const Tensor peaks = amax(x, {1, 2, 3}, {.keepdim = true});
    return std::vector{sum(x * weight, {1, 2, 3}), (x - peaks).contiguous(), sum(x - peaks), argmax(x),
                       sum(weight.expand(x.shape()), {1, 2, 3})};
  };
  for (const Shape& shape : {Shape{1, 1, 701, 3}, {1, 4001, 3, 9}, {3, 5, 47, 2}, {2, 2, 19, 127}, {1, 301, 211, 5}}) {
    BOOST_TEST_INFO_SCOPE(shape);
    const Tensor around = whole_numbers({shape[0], shape[1], shape[2] + 1, shape[3] + 2}, float32);
    const Tensor x = around.narrow(2, 1, shape[2]).narrow(3, 1, shape[3]);
    const Tensor weight = whole_numbers({shape[3]}, float32);
    const auto expected = results(x.contiguous(), weight.expand(shape).contiguous());
    for (const int threads : {1, 3}) {
      const ScopedThreadCount count(threads);
      BOOST_CHECK(std::ranges::equal(results(x, weight), expected, are_identical));
      BOOST_CHECK(std::ranges::equal(compile(results)(x, weight), expected, are_identical));
      check_close(var(x, {1, 2, 3}), to_array(var(x.contiguous().to(float64), {1, 2, 3})));
    }
  }
}

TENON_TEST(cpu_tiles, operands_may_repeat_along_a_short_axis_or_lie_along_an_outer_one) {
  const DeviceSession session("cpu");
  const auto results = [](const Tensor& x, const Tensor& gate, const Tensor& weight, const Tensor& other) {
    const Tensor y = x * gate + weight;
    return std::vector{(y - amax(y, 0)).contiguous(),
                       sum(x * weight, {0, 2}),
                       sum(x * gate, {0, 2}),
                       sum(x * other, 0),
                       sum(x * other, 2),
                       (x + other).contiguous()};
  };
  const auto in_integers = [](const Tensor& x, const Shape& shape) { return x.expand(shape).to(int64).contiguous(); };
  for (const Shape& shape : {Shape{1000, 64, 2}, {37, 700, 3}, {9, 21, 40}, {2500, 18, 17}}) {
    BOOST_TEST_INFO_SCOPE(shape);
    const Tensor x = whole_numbers(shape, float32);
    const Tensor gate = whole_numbers({shape[0], shape[1] + shape[2] % 2, 1}, float32).narrow(1, 0, shape[1]);
    const Tensor weight = whole_numbers({shape[2]}, float32);
    const Tensor other = whole_numbers({shape[2], shape[1], shape[0]}, float32).transpose(0, 2);
    const auto expected =
        results(in_integers(x, shape), in_integers(gate, shape), in_integers(weight, shape), in_integers(other, shape));
    BOOST_CHECK(std::ranges::equal(results(x, gate, weight, other), expected, are_identical));
    BOOST_CHECK(std::ranges::equal(compile(results)(x, gate, weight, other), expected, are_identical));
  }
}

TENON_TEST(cpu_tiles, dropout_keeps_the_elements_that_its_written_out_hash_does) {
  // The sums of the kept positions, from running the hash one instruction at a time.
  constexpr std::array<std::pair<double, int64_t>, 4> sums{
      {{1e-12, 685'851'166}, {0.1, 614'806'235}, {0.999, 589'208}, {1, 0}}};
  with_each_instruction_set([&] {
    for (const auto& [p, expected] : sums) {
      manual_seed(7);
      const Tensor kept = (dropout(ones({37, 1001}), p) != 0).to(int64).flatten();
      BOOST_CHECK_EQUAL(sum(kept * arange(kept.numel())).item<int64_t>(), expected);
    }
  });
}

TENON_TEST(cpu_tiles, a_softmax_among_maps_gives_the_results_of_float64) {
  const auto results = [](const Tensor& x, const Tensor& hidden) {
    const Tensor weights = softmax(masked_fill(x * 0.5, hidden, -inf), -1);
    const Tensor in_place = x.clone();
    in_place.copy_(log_softmax(in_place, -1) + in_place);
    // So many values at once that long rows outgrow a tile.
    std::vector terms{softmax(x * 2, -1)};
    while (terms.size() < 30) terms.push_back(sin(terms.back()));
    Tensor crowded = terms.back();
    for (const Tensor& term : std::views::reverse(terms)) crowded = sin(crowded) * 0.5 + term;
    return std::vector{weights, sum(weights * x, -1), log_softmax(softmax(x * 3, -1), -1), in_place, crowded};
  };
  const auto is_close = [](const Tensor& found, const Tensor& wide) {
    return allclose(found.to(float64), wide, {.rtol = 1e-5, .atol = 2e-6, .equal_nan = true});
  };
  with_each_instruction_set([&] {
    for (const Shape& shape : {Shape{70, 16}, {3, 23, 27}, {2, 5, 197}, {1, 64}, {3, 1024}}) {
      BOOST_TEST_INFO_SCOPE(shape);
      const Tensor x = randn(shape);
      const Tensor hidden = rand({shape[shape.size() - 2], shape.back()}) < 0.3;
      hidden[-1].fill_(true);
      const auto step = compile(results, {.freeze = true});
      BOOST_CHECK(std::ranges::equal(step(x, hidden), results(x.to(float64), hidden), is_close));
    }
  });
}

TENON_TEST(cpu_tiles, bags_of_gathered_rows_are_summed_as_their_copies_are) {
  const DeviceSession session("cpu");
  const auto results = [](const Tensor& table, const Tensor& bags, const Tensor& weights) {
    const Tensor by_planes = index_select(table.view({2, -1, table.size(1)}), 1, bags[0] % 20);
    return std::vector{sum(embedding(bags, table), 1), amax(embedding(bags.flip(0), table) * weights, 1),
                       sum(by_planes, 1)};
  };
  for (const auto& [count, size, width] :
       {std::array<int64_t, 3>{300, 3, 16}, {41, 26, 24}, {9, 100, 130}, {5, 700, 17}}) {
    BOOST_TEST_INFO_SCOPE(count << " bags of " << size << " rows of " << width);
    const Tensor table = whole_numbers({50, width}, float32);
    const Tensor bags = randint(50, {size, count}).t();
    const Tensor weights = whole_numbers({count, size, 1}, float32);
    const auto step = compile(results, {.freeze = true});
    BOOST_CHECK(std::ranges::equal(step(table, bags, weights), results(table, bags, weights), are_identical));
    bags[-1][-1].fill_(50);
    BOOST_CHECK_THROW(step(table, bags, weights), IndexError);
  }
}

TENON_TEST(cpu_tiles, a_gather_from_an_expanded_table_is_summed_as_its_copy_is) {
  const DeviceSession session("cpu");
  for (const Shape& shape : {Shape{2, 3, 2}, {5, 8, 7}}) {
    for (const int axis : {0, 1}) {
      BOOST_TEST_INFO_SCOPE(shape << " along " << axis);
      const Tensor table = whole_numbers({shape[0], shape[1], 1}, float32).expand(shape);
      const Tensor weights = whole_numbers(shape, float32);
      const Tensor lines = randint(shape[axis], {shape[axis]});
      const Tensor elements = randint(shape[axis], shape);
      for (const Shape& reduced : {Shape{0}, {1}, {0, 2}, {1, 2}}) {
        const std::vector<int64_t> axes(reduced.begin(), reduced.end());
        const auto by_lines = [&] { return sum(index_select(table, axis, lines) * weights, axes); };
        const auto by_elements = [&] { return sum(gather(table, axis, elements) * weights, axes); };
        BOOST_CHECK(are_identical(compile(by_lines, {.freeze = true})(), by_lines()));
        BOOST_CHECK(are_identical(compile(by_elements, {.freeze = true})(), by_elements()));
      }
    }
  }
}

TENON_TEST(cpu_tiles, many_small_outer_products_are_summed_as_integers_are) {
  const DeviceSession session("cpu");
  const auto results = [](const Tensor& a, const Tensor& b) {
    const Tensor outer = a.unsqueeze(3) * b.unsqueeze(2);
    return std::vector{sum(outer, 1), sum(outer, 2), outer + a.sum(1, true).unsqueeze(2)};
  };
  for (const Shape& shape : {Shape{5000, 8, 3}, {333, 2, 2}, {40, 90, 3}}) {
    const Tensor a = whole_numbers(shape, float32);
    const Tensor b = whole_numbers(shape, float32);
    const auto found = compile(results, {.freeze = true})(a, b);
    BOOST_CHECK(std::ranges::equal(found, results(a.to(int64), b.to(int64)), are_identical));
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

TENON_TEST(cpu_tiles, long_rows_find_their_maxima_and_sums_of_exponentials_together) {
  const DeviceSession session("cpu");
  const auto results = [](const Tensor& x, int axis, int threads) {
    const ScopedThreadCount count(threads);
    return std::array{log_softmax(x, axis), logsumexp(x, axis)};
  };
  // Along memory and across it, in parts and whole.
  for (const auto& [rows, length, axis] : {std::tuple(7, 270'001, 1), {7, 40'001, 0}, {9001, 1000, 0}}) {
    BOOST_TEST_INFO_SCOPE(rows << " rows of " << length);
    const Tensor all = randn({rows, length}) * 3;
    all[1].add_(linspace(-2000, 2000, length));
    all[2].sub_(1000).narrow(0, 0, length - 3).fill_(-inf);
    all[3].fill_(-inf);
    all[4][length / 2].fill_(inf);
    all[5][length / 3].fill_(nan);
    all[6].narrow(0, length / 4, length / 2).fill_(-inf);
    const Tensor x = axis == 1 ? all : all.t().contiguous();
    const auto actual = results(x, axis, 3);
    const auto alone = results(x, axis, 1);
    const auto expected = results(x.to(float64), axis, 3);
    for (std::size_t i = 0; i < actual.size(); ++i) {
      const auto some = [&, axis = axis](const Tensor& y) { return y.narrow(y.dim() == 1 ? 0 : 1 - axis, 0, 7); };
      check_close(some(actual.at(i)), some(expected.at(i)), Tolerance{2e-7, 2e-6});
      check_close(some(actual.at(i)), some(alone.at(i)), exact);
    }
    check_close(actual[1], expected[1], Tolerance{2e-7, 2e-6});
  }
}

TENON_TEST(cpu_tiles, a_shift_that_is_chosen_by_the_maximum_waits_for_the_whole_row) {
  const DeviceSession session("cpu");
  const ElementwiseOp shift("shift", [](const Expr& largest) { return where(largest > 1000, largest, 0); });
  const auto totals = [&](const Tensor& scales, const Tensor& row) {
    const Tensor x = scales * row;
    return exp(x - shift(amax(x, -1, {.keepdim = true}))).sum(-1);
  };
  // With the shift that its first part would choose, a row overflows.
  const Tensor row = full({270'001}, 500.0F);
  row[270'000].fill_(2000);
  const auto step = compile(totals);
  check_close(step(ones({64, 1}), row), ones({64}), exact);
  BOOST_CHECK_EQUAL(kinds_of(step.plan()), "rows");
}

TENON_TEST(cpu_tiles, many_rows_give_their_variances_and_softmaxes_while_the_next_are_fetched) {
  std::mt19937 random(7);
  const DeviceSession session("cpu");
  for (const Shape& shape :
       {Shape{131'103, 8}, Shape{90'001, 13}, Shape{33'001, 32}, Shape{21'003, 50}, Shape{1403, 768}}) {
    BOOST_TEST_INFO_SCOPE(shape);
    const Tensor x = to_tensor(random_array(shape, random, 997, 1003), float32);
    const Tensor exact = x.to(float64);
    BOOST_CHECK(allclose(var(x, 1).to(float64), var(exact, 1), {.rtol = 2e-7, .atol = 0}));
    BOOST_CHECK(allclose(softmax(x, 1).to(float64), softmax(exact, 1), {.rtol = 1e-6, .atol = 0}));
  }
}

TENON_TEST(cpu_tiles, short_rows_that_are_transposed_give_what_a_few_of_them_do) {
  with_each_instruction_set([] {
    for (const DType dtype : {float32, float64}) {
      for (const int64_t length : {2, 3, 4, 8, 11, 16}) {
        BOOST_TEST_INFO_SCOPE(dtype << ", rows of " << length);
        const Tensor x = randn({1013, length}, {.dtype = dtype, .requires_grad = true});
        const Tensor weight = randn({length}, {dtype});
        const auto normalize = [&](const Tensor& rows) {
          const Tensor y = layer_norm(rows, {length}, {.weight = weight, .eps = 1}) * var(rows, 1, {.keepdim = true});
          return cat({y, grad(y.square().sum(), {rows})[0]}, 1);
        };
        std::vector<Tensor> expected;
        for (const Tensor& few : x.split(50)) expected.push_back(normalize(few));
        check_close(normalize(x), cat(expected), within(dtype == float32 ? 1e-4 : 1e-12));
      }
    }
  });
}

TENON_TEST(cpu_tiles, short_innermost_loops_give_what_long_ones_do) {
  const DeviceSession session("cpu");
  const ScopedThreadCount threads(3);
  for (const auto& [shape, groups] : {std::pair(Shape{2, 6, 3, 5}, 3), {{1, 64, 70, 70}, 32}, {{3, 420, 9, 9}, 35}}) {
    BOOST_TEST_INFO_SCOPE(shape);
    const Tensor images = randn(shape, {float64});
    const Tensor upstream = randn(shape, {float64});
    const Tensor weight = randn({shape[1]}, {.dtype = float64, .requires_grad = true});
    const auto normalize = [&, count = groups](MemoryFormat format) {
      const Tensor x = images.to(format).detach().requires_grad_();
      const Tensor y = silu(group_norm(x, count, {.weight = weight}));
      std::vector<Tensor> results = grad(y, {x, weight}, {.grad_outputs = {upstream.to(format)}});
      results.push_back(y.detach());
      results.push_back(amax(x.detach().view({x.size(0), count, -1, x.size(2), x.size(3)}), {2, 3, 4}));
      results.push_back(batch_norm(x.detach().to(format == channels_last ? contiguous_format : channels_last), {}, {},
                                   {.training = true}));
      return results;
    };
    const auto is_close = [](const Tensor& a, const Tensor& b) { return allclose(a, b, {.rtol = 1e-9, .atol = 1e-9}); };
    const std::vector<Tensor> expected = normalize(contiguous_format);
    const Tensor by_rows = layer_norm(images.view({shape[0], groups, -1}), {images[0].numel() / groups});
    BOOST_CHECK(is_close(expected[2], silu(by_rows.view(shape) * weight.view({-1, 1, 1}))));
    BOOST_CHECK(std::ranges::equal(normalize(channels_last), expected, is_close));
    BOOST_CHECK(std::ranges::equal(compile(normalize)(channels_last), expected, is_close));
  }
  const Tensor points = whole_numbers({2, 701, 3, 1});
  const Tensor bands = whole_numbers({8});
  BOOST_CHECK(are_identical((points * bands).flatten(), matmul(points, bands.unsqueeze(0)).flatten()));
}

TENON_TEST(cpu_tiles, a_batch_of_small_images_has_the_group_norms_of_its_samples) {
  const DeviceSession session("cpu");
  const TensorOptions leaf{.dtype = float64, .requires_grad = true};
  const TensorList leaves{randn({5, 12, 3, 2}, leaf), randn({12}, leaf), randn({12}, leaf)};
  const auto normalized = [&](const Tensor& x) { return group_norm(x, 3, {leaves[1], leaves[2]}); };
  TensorList samples;
  for (const Tensor& sample : leaves[0].split(1)) samples.push_back(normalized(sample));
  const Tensor together = normalized(leaves[0]);
  check_close(together, cat(samples));
  const auto expected = grad(sin(cat(samples)).sum(), leaves);
  const auto actual = grad(sin(together).sum(), leaves);
  for (std::size_t i = 0; i < leaves.size(); ++i) check_close(actual[i], expected[i]);
}

TENON_TEST(cpu_tiles, threads_scatter_in_the_order_of_the_indices) {
  const DeviceSession session("cpu");
  const Tensor rows = randn({9000, 40});
  const Tensor targets = randint(0, 70, {9000});
  const Tensor places = randint(0, 7, rows.shape());
  const auto results_on = [&](int count) {
    const ScopedThreadCount threads(count);
    const Tensor out = zeros({70, 40});
    return std::array{index_add(out, 0, targets, rows),
                      scatter(out, 0, targets.unsqueeze(1).expand(rows.shape()), rows),
                      scatter_add(out, 0, places, rows), scatter_add(zeros({9000, 7}), 1, places, rows)};
  };
  BOOST_CHECK(std::ranges::equal(results_on(1), results_on(5), are_identical));
  BOOST_CHECK(allclose(results_on(5)[0], matmul(one_hot(targets, 70).to(float32).t(), rows), {.atol = 1e-4}));
  places.index({8990, 3}) = 8;
  places.index({4000, 1}) = 9;
  const ScopedThreadCount threads(5);
  TENON_CHECK_THROWS(IndexError, scatter_add(zeros({9000, 7}), 1, places, rows), "index 9");
}

TENON_TEST(cpu_tiles, pools_agree_in_both_formats_on_any_number_of_threads) {
  const DeviceSession session("cpu");
  const Tensor images = whole_numbers({1, 43, 61, 67});
  images.index({0, 3, 20, 21}) = nan;
  images.index({0, 4}) = -inf;
  for (const auto& [size, stride, padding] : {std::array{2, 2, 0}, {3, 2, 1}, {2, 5, 1}, {5, 1, 2}, {17, 9, 8}}) {
    BOOST_TEST_INFO_SCOPE(size << ", stride " << stride);
    const MaxPoolOptions options{.stride = stride, .padding = padding, .ceil_mode = true};
    const auto results_on = [&, taps = size](int count, MemoryFormat format) {
      const ScopedThreadCount threads(count);
      const Tensor x = images.to(format).detach().requires_grad_();
      const Tensor largest = max_pool2d(x, taps, options);
      const Tensor sums = avg_pool2d(x, taps, {options.stride, options.padding, true, true, 1});
      return std::array{largest, sums, grad(largest.sum(), {x})[0], grad(sums.sum(), {x})[0]};
    };
    const auto is_same = [](const Tensor& a, const Tensor& b) { return allclose(a, b, {0, 0, true}); };
    const auto expected = results_on(1, contiguous_format);
    with_each_instruction_set([&] {
      for (const MemoryFormat format : {contiguous_format, channels_last})
        BOOST_CHECK(std::ranges::equal(results_on(3, format), expected, is_same));
    });
  }
}

TENON_TEST(cpu_tiles, half_pools_round_once_what_float32_gives) {
  DeviceSession session("cpu");
  const ScopedThreadCount threads(3);
  for (const MemoryFormat format : {contiguous_format, channels_last}) {
    const Tensor images = randn({3, 19, 40, 41}).to(bfloat16).to(format);
    const auto results_in = [&](DType dtype) {
      const Tensor x = images.to(dtype).detach().requires_grad_();
      const Tensor largest = max_pool2d(x, 3, {.stride = 1});
      return std::array{largest, avg_pool2d(x, 3), grad(largest, {x}, {.grad_outputs = {largest.detach()}})[0]};
    };
    const auto is_rounded = [](const Tensor& half, const Tensor& wide) { return equal(half, wide.to(bfloat16)); };
    BOOST_CHECK(std::ranges::equal(results_in(bfloat16), results_in(float32), is_rounded));
  }
  BOOST_CHECK_EQUAL(session.report().decompositions, 0U);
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
