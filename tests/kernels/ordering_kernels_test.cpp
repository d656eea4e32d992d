// The CPU's sort and its scatters of extremes, against plain loops.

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
    for (const int64_t k : {1, 5, 16, 100}) {
      if (k > row.numel()) break;
      BOOST_CHECK(topk(row, k, 0, {descending}).indices.to_vector<int64_t>() ==
                  std::vector(expected.begin(), expected.begin() + k));
    }
  }
}

TENON_TEST(cpu_ordering, rows_of_any_length_and_range_sort_stably) {
  const DeviceSession session("cpu");
  manual_seed(3);
  for (const int64_t length : {1, 7, 40, 41, 300, 1031, 5000}) {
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

TENON_TEST(cpu_ordering, threads_sort_many_rows_as_one_does) {
  const DeviceSession session("cpu");
  const Tensor rows = whole_numbers({150, 333});
  const ScopedThreadCount threads(3);
  const Tensor all = argsort(rows, 1, {.descending = true});
  BOOST_CHECK(are_identical(topk(rows, 9, 1).indices, all.narrow(1, 0, 9)));
  for (const int row : {0, 77, 149})
    BOOST_CHECK(all[row].to_vector<int64_t>() == stable_order(rows[row].to_vector<float>(), true));
}

TENON_TEST(cpu_ordering, extremes_are_scattered_by_a_kernel) {
  DeviceSession session("cpu");
  const ScopedThreadCount threads(3);
  for (const int64_t width : {1, 3, 40}) {
    const Tensor places = randint(20, {4000});
    const Tensor rows = randn({4000, width});
    rows.index({17, 0}) = nan;
    const Tensor index = places.unsqueeze(1).expand(rows.shape());
    const Tensor start = full({21, width}, 99.0);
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
