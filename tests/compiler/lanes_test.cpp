// A plan whose sizes change spreads its kernels over several streams, which no result may show.

#include "tests/compiler/scenario.hpp"
#include "tests/support/test_backend.hpp"

namespace tenon::test {
namespace {

/// Four branches that meet twice, and a gather on a short one. Nothing fuses with a running sum.
Tensor branches(const Tensor& x, const Tensor& rows) {
  Tensor total = x;
  for (int round = 0; round < 2; ++round) {
    List ends;
    for (int length = 1; length <= 4; ++length) {
      Tensor y = total * length;
      for (int i = 0; i < length; ++i) y = sin(cumsum(y, i % 2));
      ends.push_back(y);
    }
    total = ends[0] + ends[1] * ends[2] - ends[3] + cumsum(index_select(total, 0, rows), 0);
  }
  return total;
}

TENON_BACKEND_TEST(lanes, branches_keep_their_order_at_any_size) {
  const auto step = compile(branches);
  // A real host has time for several streams only beside long kernels.
  const int64_t columns = session.device().id().starts_with("cuda") ? 50'000 : 300;
  // The sizes shrink, grow within the arena, and outgrow it.
  for (const int64_t count : {40, 41, 7, 45, 160, 23, 161, 90}) {
    const Tensor x = randn({count, columns}, {float64}) / 100;
    const Tensor rows = randint(count, {count});
    check_close(step(x, rows), branches(x, rows), within(1e-5));
  }
}

TENON_TEST(lanes, a_bad_index_beside_the_longest_path_is_reported) {
  const TestSession test;
  const auto step = compile(branches);
  step(randn({5, 3}), arange(5));
  const int streams = test.backend->counters().streams;
  for (const int64_t count : {6, 7}) step(randn({count, 3}), arange(count));
  BOOST_CHECK_GT(test.backend->counters().streams, streams);
  TENON_CHECK_THROWS(IndexError, (step(randn({8, 3}), arange(8) + 1), test.session.synchronize()), "index_select", "8");
}

}  // namespace
}  // namespace tenon::test
