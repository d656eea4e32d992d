// How the CPU's tiles reach operands of any layout: short lines, planes, tables, and values kept between tiles.

#include "tests/kernels/instruction_sets.hpp"
#include "tests/support/layouts.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

namespace tenon::test {
namespace {

/// Its elements in row-major order, read without any kernel.
Line elements_of(const Tensor& x) {
  Line values(x.numel());
  for (int64_t i = 0; i < x.numel(); ++i) {
    int64_t offset = 0;
    for (int64_t axis = x.dim() - 1, rest = i; axis >= 0; rest /= x.size(axis--))
      offset += rest % x.size(axis) * x.strides()[axis];
    values[i] = x.dtype() == float32 ? x.data_ptr<float>()[offset] : x.data_ptr<double>()[offset];
  }
  return values;
}

/// With gaps and perhaps two axes exchanged; if it `may_repeat`, also broadcast.
Tensor in_some_layout(const Shape& shape, DType dtype, bool may_repeat, std::mt19937& random) {
  Shape order{0, 1, 2};
  if (random() % 3 == 0) std::swap(order[random() % 3], order[random() % 3]);
  Strides strides{0, 0, 0};
  int64_t reach = 1;
  for (int place = 2; place >= 0; --place) {
    if (may_repeat && random() % 4 == 0) continue;
    strides[order[place]] = reach * (place == 2 && random() % 2 == 0 ? 1 + static_cast<int64_t>(random() % 5) : 1);
    reach = strides[order[place]] * shape[order[place]] + (random() % 4 == 0 ? 1 : 0);
  }
  return whole_numbers({reach}, dtype).as_strided(shape, strides);
}

Shape some_shape(std::mt19937& random) {
  constexpr std::array sides{1, 2, 3, 4, 7, 8, 16, 33};
  Shape shape{sides[random() % 8], sides[random() % 8], sides[random() % 8]};
  shape[random() % 3] = 20 + static_cast<int64_t>(random() % 50);
  return shape;
}

TENON_TEST(cpu_moves, maps_and_sums_reach_exactly_their_operands) {
  with_each_instruction_set([] {
    std::mt19937 random(8);
    for (int round = 0; round < 120; ++round) {
      const Shape shape = some_shape(random);
      const DType dtype = round % 3 == 0 ? float64 : float32;
      const Tensor a = in_some_layout(shape, dtype, true, random);
      const Tensor b = in_some_layout(shape, dtype, true, random);
      const Tensor out = in_some_layout(shape, dtype, false, random);
      BOOST_TEST_INFO_SCOPE(dtype << shape << a.strides() << b.strides() << out.strides());
      const Tensor memory = out.as_strided({(shape[0] - 1) * out.strides()[0] + (shape[1] - 1) * out.strides()[1] +
                                            (shape[2] - 1) * out.strides()[2] + 1},
                                           {1});
      memory.fill_(1);
      out.addcmul_(a, b);
      const Array products = zipped(Array{shape, elements_of(a)}, Array{shape, elements_of(b)}, std::multiplies<>());
      BOOST_CHECK(elements_of(out) == mapped(products, [](double x) { return x + 1; }).values);
      BOOST_CHECK_EQUAL(total(elements_of(memory)), total(products.values) + static_cast<double>(memory.numel()));
      const int axis = round % 3;
      BOOST_CHECK(elements_of(a.sum(axis)) == reduced(Array{shape, elements_of(a)}, axis, false, total).values);
    }
  });
}

TENON_TEST(cpu_moves, whole_vectors_of_half_types_round_as_single_elements_do) {
  const DeviceSession session("cpu");
  Tensor x = randn({37, 45}) * exp2(randint(-30, 20, {37, 45}).to(float32));
  x[0].narrow(0, 0, 6).copy_(tensor({inf, -inf, nan, 65519.0, 65520.0, 1 + 0x1p-11}));
  const auto is_same = [](const Tensor& a, const Tensor& b) { return allclose(a, b, {0, 0, true}); };
  for (const DType dtype : {float16, bfloat16}) {
    const Tensor expected =
        to_tensor(mapped(to_array(x), [=](double value) { return round_to(dtype, value); }), float32);
    with_each_instruction_set([&] {
      for (const Tensor& halves :
           {empty({37, 45}, {dtype}), empty({45, 37}, {dtype}).t(), empty({37, 90}, {dtype}).slice(1, 0, {}, 2),
            empty({37, 50}, {dtype}).narrow(1, 1, 45)}) {
        BOOST_TEST_INFO_SCOPE(dtype << halves.strides());
        BOOST_CHECK(is_same(empty_like(x).copy_(halves.copy_(x)), expected));
      }
      BOOST_CHECK(is_same(compile([&] { return x.to(dtype).to(float32); })(), expected));
    });
  }
}

TENON_TEST(cpu_moves, a_fused_gather_gives_what_a_separate_one_does) {
  with_each_instruction_set([] {
    std::mt19937 random(9);
    for (int round = 0; round < 90; ++round) {
      const Shape shape = some_shape(random);
      const int axis = round % 3;
      const int summed = round / 3 % 3;
      const DType dtype = std::array{float32, float32, float64, bfloat16}[random() % 4];
      Shape of_table = shape;
      of_table[axis] = 5;
      Shape of_index = shape;
      for (int other = 0; other < 3; ++other) {
        if (other != axis && random() % 4 != 0) of_index[other] = 1;
      }
      const Tensor table = in_some_layout(of_table, dtype, false, random);
      const Tensor index = randint(5, of_index).expand(shape);
      const Tensor weights = in_some_layout(shape, dtype, true, random);
      BOOST_TEST_INFO_SCOPE(dtype << shape << of_index << table.strides() << weights.strides() << axis << summed);
      const auto weighted = [&] { return gather(table, axis, index) * weights; };
      const auto totals = [&] { return weighted().sum(summed, {.dtype = float32}); };
      BOOST_CHECK(are_identical(compile(weighted)(), weighted()));
      BOOST_CHECK(are_identical(compile(totals)(), totals()));
    }
  });
}

TENON_TEST(cpu_moves, a_fused_gather_names_its_first_bad_index) {
  const DeviceSession session("cpu");
  const Tensor index = randint(5, {300});
  index[211] = -7;
  index[212] = 5;
  const auto step = compile([&] { return index_select(ones({5, 8, 8}), 0, index) * arange(8).unsqueeze(1); });
  TENON_CHECK_THROWS(IndexError, step(), "index -7");
}

TENON_TEST(cpu_moves, labels_find_their_columns_in_any_tile) {
  const DeviceSession session("cpu");
  for (const Shape& shape : {Shape{1, 9}, {700, 2}, {37, 300}, {5, 2500}, {2, 70'001}, {3, 40, 50}}) {
    for (const DType dtype : {float32, float64}) {
      BOOST_TEST_INFO_SCOPE(dtype << shape);
      const std::int64_t last = shape[1] - 1;
      const Tensor x = whole_numbers(shape, dtype).requires_grad_();
      const Tensor labels = randint(shape[1], x.select(1, 0).shape());
      labels[0] = last;
      const Tensor index = labels.unsqueeze(1);
      const Tensor hits = scatter(zeros_like(x), 1, index, 1);
      BOOST_CHECK(are_identical(one_hot(labels, shape[1]).movedim(-1, 1), hits));
      for (const std::int64_t ignored : {std::int64_t{-100}, last}) {
        const Tensor counts = index != ignored;
        const Tensor losses = nll_loss(x, labels, {.ignore_index = ignored, .reduction = Reduction::None});
        BOOST_CHECK(are_identical(losses.unsqueeze(1), -gather(x, 1, index) * counts));
        BOOST_CHECK(are_identical(grad(losses.sum(), {x})[0], -hits * counts));
        const Tensor total = cross_entropy(x, labels, {.ignore_index = ignored, .reduction = Reduction::Sum});
        check_close(total, -(log_softmax(x, 1) * hits * counts).sum(), Tolerance{1e-5, 1e-6});
        check_close(grad(total, {x})[0], (softmax(x, 1) - hits) * counts, Tolerance{1e-5, 1e-6});
      }
    }
  }
}

TENON_TEST(cpu_moves, lines_that_share_a_run_of_indices_move_as_others_do) {
  const DeviceSession session("cpu");
  for (const DType dtype : {float32, float64}) {
    for (const Tensor& order : {arange(30), cat({tensor({4, 4, 29}), arange(2, 25), tensor({3, 24})})}) {
      const Tensor x = whole_numbers({6, 30}, dtype);
      const Tensor terms = whole_numbers({6, order.size(0)}, dtype);
      const Tensor for_each_line = order.expand(terms.shape()).contiguous();
      BOOST_CHECK(are_identical(index_select(x, 1, order), index_select(x.t().contiguous(), 0, order).t()));
      BOOST_CHECK(are_identical(index_add(x, 1, order, terms), scatter_add(x, 1, for_each_line, terms)));
    }
  }
}

TENON_TEST(cpu_moves, values_last_from_sweep_to_sweep_of_long_rows) {
  const auto step = [](const Tensor& x, const Tensor& gains, int axis) {
    const ReduceOptions kept{.keepdim = true};
    const Tensor scaled = x * gains;
    const Tensor below = scaled - amax(scaled, axis, kept);
    x.copy_(below * x - sum(below * scaled, axis, kept));
  };
  with_each_instruction_set([&] {
    const ScopedThreadCount threads(3);
    const auto fused = compile(step);
    for (const Shape& shape : {Shape{5, 3, 2100}, Shape{2, 70, 300}, Shape{3, 2, 60'000}}) {
      for (const int axis : {1, 2}) {
        BOOST_TEST_INFO_SCOPE(shape << ", axis " << axis);
        const Tensor x = whole_numbers(shape);
        const Tensor gains = whole_numbers({shape[1], 1});
        const Tensor expected = x.clone();
        step(expected, gains, axis);
        fused(x, gains, axis);
        BOOST_CHECK(equal(x, expected));
      }
    }
  });
}

TENON_TEST(cpu_moves, long_lines_are_copied_whole_and_no_further) {
  const DeviceSession session("cpu");
  const ScopedThreadCount threads(3);
  for (const DType dtype : {uint8, bfloat16, float32, int64}) {
    for (const int64_t length : {513, 70'001}) {
      BOOST_TEST_INFO_SCOPE(dtype << ", " << length);
      const Tensor from = randint(1, 100, {2, 1, length + 3}).to(dtype).narrow(2, 1, length).expand({2, 3, length});
      const Tensor whole = zeros({3, 2, length + 7}, {dtype});
      const Tensor to = whole.narrow(2, 5, length).transpose(0, 1);
      to.copy_(from);
      BOOST_CHECK(equal(to, from));
      BOOST_CHECK_EQUAL((whole != 0).sum().item<int64_t>(), 6 * length);
    }
  }
}

TENON_TEST(cpu_moves, results_too_large_for_the_caches_are_written_whole_and_no_further) {
  constexpr int64_t length = 1001;
  with_each_instruction_set([] {
    for (const DType dtype : {bfloat16, float32}) {
      BOOST_TEST_INFO_SCOPE(dtype);
      const int64_t rows = (int64_t{33} << 20) / length / static_cast<int64_t>(element_size(dtype));
      const Tensor a = randint(1, 9, {rows, 1}).to(dtype);
      const Tensor b = randint(1, 9, {length}).to(dtype);
      const Tensor whole = zeros({rows, length + 7}, {dtype});
      const Tensor out = whole.narrow(1, 5, length);
      out.copy_(a);
      out.mul_(b);
      out.add_(out);
      const Tensor dense = out * 0.5;
      // Few rows at a time, which are written as usual.
      for (int64_t first = 0; first < rows; first += 4096) {
        const auto part = [&](const Tensor& x) { return x.slice(0, first, first + 4096); };
        BOOST_CHECK(equal(part(dense), part(a) * b));
      }
      BOOST_CHECK(!any(whole.narrow(1, 0, 5) != 0).item<bool>() &&
                  !any(whole.narrow(1, 5 + length, 2) != 0).item<bool>());
    }
  });
}

TENON_TEST(cpu_moves, bounds_keep_nan_and_the_sign_of_a_zero_within_them) {
  with_each_instruction_set([] {
    constexpr double nan = std::numeric_limits<double>::quiet_NaN();
    for (const DType dtype : {float32, float64}) {
      const Tensor x = tensor(Line{-2, -0.0, 0.5, nan, 3}).to(dtype).repeat({70});
      for (const Tensor& clamped : {clamp(x, 0, 1), clamp(x, zeros_like(x), ones_like(x))}) {
        const Line values = clamped.narrow(0, 340, 5).to(float64).to_vector<double>();
        BOOST_CHECK(values[0] == 0 && values[1] == 0 && std::signbit(values[1]) && values[2] == 0.5);
        BOOST_CHECK(std::isnan(values[3]) && values[4] == 1);
      }
      BOOST_CHECK(all(isnan(clamp(x, nan, 1)) & isnan(clamp(x, 0, nan))).item<bool>());
      BOOST_CHECK(std::isnan(amax(x).item<double>()) && std::isnan(amin(x).item<double>()));
    }
  });
}

}  // namespace
}  // namespace tenon::test
