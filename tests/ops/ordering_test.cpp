// Sorts, scans and scatters of extremes, against plain loops.

#include "tests/kernels/instruction_sets.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace tenon::test {
namespace {

template <class T>
std::vector<int64_t> stable_order(const std::vector<T>& keys, bool descending) {
  const auto below = [](T a, T b) { return a < b || (std::isnan(b) && !std::isnan(a)); };
  std::vector<int64_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(
      order, [&](int64_t a, int64_t b) { return descending ? below(keys[b], keys[a]) : below(keys[a], keys[b]); });
  return order;
}

template <class T>
void check_orders(const Tensor& row) {
  for (const bool descending : {false, true}) {
    const std::vector<int64_t> expected = stable_order(row.to_vector<T>(), descending);
    BOOST_CHECK(argsort(row, 0, {descending}).to_vector<int64_t>() == expected);
    for (const int64_t k : {1, 5, 16, 100, 1000, 1500}) {
      if (k > row.numel()) break;
      BOOST_CHECK(topk(row, k, 0, {descending}).indices.to_vector<int64_t>() ==
                  std::vector(expected.begin(), expected.begin() + k));
    }
  }
}

TENON_BACKEND_TEST(ordering, rows_of_any_length_and_range_sort_stably) {
  manual_seed(3);
  for (const int64_t length : {1, 7, 40, 41, 300, 1031, 2048, 5000, 40'001}) {
    BOOST_TEST_INFO_SCOPE(length);
    const Tensor odd_ones = tensor(std::vector{0.0, -0.0, inf, -inf, nan, -nan, 5e-324, -1e308}, {-1});
    const Tensor spread = randn({length}, {float64});
    const Tensor mixed = where(rand({length}) < 0.3, odd_ones[randint(8, {length})], spread);
    // With an outlier, these differ only in bits that the first round drops.
    const Tensor close = where(arange(length) == 3, -1e300, 1 + floor(spread * 50) * 0x1p-50);
    for (const Tensor& row :
         {spread, mixed, close, floor(spread * 2), sort(spread).values, zeros({length}, {float64})}) {
      check_orders<double>(row);
      check_orders<float>(row.to(float32));
    }
    const Tensor ends = tensor(std::vector<int64_t>{INT64_MIN, INT64_MIN + 1, -1, 0, INT64_MAX - 1, INT64_MAX}, {-1});
    for (const Tensor& row : {randint(-3, 900, {length}), ends[randint(6, {length})]}) check_orders<int64_t>(row);
  }
}

TENON_BACKEND_TEST(ordering, many_rows_sort_as_one_does) {
  const ScopedThreadCount threads(3);
  for (const int64_t length : {9, 333, 4100}) {
    const Tensor rows = whole_numbers({150, length});
    const Tensor all = argsort(rows, 1, {.descending = true});
    BOOST_CHECK(are_identical(topk(rows, 9, 1).indices, all.narrow(1, 0, 9)));
    for (const int row : {0, 77, 149})
      BOOST_CHECK(all[row].to_vector<int64_t>() == stable_order(rows[row].to_vector<float>(), true));
  }
}

TENON_BACKEND_TEST(ordering, long_running_products_and_their_gradient) {
  for (const auto& [shape, axis] : {std::pair<Shape, int>{{3, 4104}, 1}, {{2, 2051}, 1}, {{517, 19}, 0}}) {
    const Tensor x = (1 + randn(shape, {float64}) / 100).requires_grad_();
    const Tensor seed = randn_like(x);
    const Tensor expected = exp(cumsum(log(x), axis));
    const Tensor products = cumprod(x, axis);
    check_close(products, expected, within(1e-10));
    const auto slopes = [&](const Tensor& y) {
      const Tensor first = grad(y, x, {.grad_outputs = {seed}, .create_graph = true})[0];
      return stack({first, grad(first, x, {.grad_outputs = {seed}})[0]});
    };
    check_close(slopes(products), slopes(expected), within(1e-8));
  }
}

TENON_BACKEND_TEST(ordering, a_running_product_has_its_gradient_at_zeros_and_extremes) {
  const auto slopes = [](const std::vector<float>& values) {
    const Tensor x = tensor(values, {-1}).requires_grad_();
    return grad(cumprod(x, 0).sum(), x)[0];
  };
  check_values(slopes({2, 0, 3, 0, 5}), {1, 8, 0, 0, 0});
  check_values(slopes({0x1p-100F, 1, 0x1p100F, 0x1p100F}).narrow(0, 1, 3), {0x1p100, 0x1p0, 0x1p0});
}

TENON_BACKEND_TEST(ordering, running_extremes_take_the_last_of_equals) {
  const Tensor x = floor(randn({5000}) + arange(5000) / 500);
  x[4900] = nan;
  const std::vector values = x.to_vector<float>();
  std::vector<int64_t> expected{0};
  for (int64_t i = 1; i < 5000; ++i)
    expected.push_back(values[i] >= values[expected.back()] || i == 4900 ? i : expected.back());
  BOOST_CHECK(cummax(x, 0).indices.to_vector<int64_t>() == expected);
  BOOST_CHECK(cummin(stack({-x, x}, 1), 0).indices.select(1, 0).to_vector<int64_t>() == expected);
}

TENON_BACKEND_TEST(ordering, extremes_are_scattered_by_a_kernel) {
  const ScopedThreadCount threads(3);
  for (const int64_t width : {1, 3, 40}) {
    const Tensor places = randint(20, {4000});
    const Tensor rows = randn({4000, width}, {width == 3 ? float64 : float32});
    rows.index({17, 0}) = nan;
    rows.index({29, -1}) = -nan;
    const Tensor index = places.unsqueeze(1).expand(rows.shape());
    const Tensor start = rows.new_full({21, width}, 99.0);
    const Tensor largest = scatter_reduce(start, 0, index, rows, ScatterReduction::Amax, {.include_self = false});
    const Tensor smallest = scatter_reduce(start, 0, index.contiguous(), rows, ScatterReduction::Amin);
    for (int place = 0; place < 20; ++place) {
      check_close(largest[place], amax(rows[places == place], 0), exact);
      check_close(smallest[place], amin(rows[places == place], 0), exact);
    }
    check_close(largest[20], start[20], exact);
  }
  BOOST_CHECK_EQUAL(session.report().decompositions, 0U);
}

}  // namespace
}  // namespace tenon::test
