// The CPU's softmax kernels, against the interpreter's results in float64.

#include "tests/kernels/instruction_sets.hpp"

#include <algorithm>
#include <limits>
#include <utility>

namespace tenon::test {
namespace {

using ShapeAndAxis = std::pair<Shape, int>;

bool is_softmax_of(const Tensor& actual, const Tensor& scores, int axis, bool takes_log) {
  const Tensor wide = scores.to(float64);
  const Tensor expected = takes_log ? log_softmax(wide, axis) : softmax(wide, axis);
  // A score less the maximum is rounded, and the exponential magnifies that.
  const Tensor lead = abs(wide - amax(wide, axis, {.keepdim = true})).nan_to_num({.posinf = 0});
  const Tensor rounding = (takes_log ? 3e-7 + 2.4e-7 * abs(expected) : (6e-7 + 6e-8 * lead) * expected + 0x1p-149);
  const Tensor allowed = rounding + abs(expected) * (actual.dtype() == bfloat16 ? 0x1p-8 : 0);
  const Tensor found = actual.to(float64);
  return all((abs(found - expected) <= allowed) | (found == expected) | (isnan(found) & isnan(expected))).item<bool>();
}

void check_both(const Tensor& x, int axis) {
  BOOST_CHECK(is_softmax_of(softmax(x, axis), x, axis, false));
  BOOST_CHECK(is_softmax_of(log_softmax(x, axis), x, axis, true));
}

/// One for each way through the kernels, with tails of every kind.
const std::array<ShapeAndAxis, 20> aspects{
    {{{300, 2}, 1},      {{131, 3}, 1},  {{250, 4}, 1},       {{241, 8}, 1},    {{9, 10}, 1},
     {{3, 50, 16}, 2},   {{117, 23}, 1}, {{77, 24}, 1},       {{19, 256}, 1},   {{9, 1001}, 1},
     {{8, 131'073}, 1},  {{2, 1100}, 0}, {{3, 21, 1077}, 1},  {{256, 300}, 0},  {{257, 64}, 0},
     {{5, 1003, 17}, 1}, {{9001, 8}, 0}, {{2, 20'001, 4}, 1}, {{300, 4099}, 0}, {{1201, 100}, 0}}};

TENON_TEST(cpu_softmax, every_aspect_is_close_and_independent_of_the_threads) {
  with_each_instruction_set([] {
    for (const auto& [shape, axis] : aspects) {
      BOOST_TEST_INFO_SCOPE(shape);
      const Tensor x = randn(shape) * 4 + 100;
      const ScopedThreadCount three(3);
      check_both(x, axis);
      const Tensor shared = softmax(x, axis);
      const ScopedThreadCount one(1);
      BOOST_CHECK(equal(softmax(x, axis), shared));
    }
  });
}

TENON_TEST(cpu_softmax, extreme_rows_leave_their_neighbours_alone) {
  with_each_instruction_set([] {
    for (const auto& [shape, axis] : aspects) {
      BOOST_TEST_INFO_SCOPE(shape);
      const int64_t length = shape[axis];
      const Tensor rows = randn({empty(shape).numel() / length, length});
      rows[0].fill_(-inf);
      rows[1][length / 2].fill_(inf);
      rows[2][length - 1].fill_(nan);
      rows[3].fill_(-inf)[length - 1].fill_(-1000);
      rows[4].fill_(std::numeric_limits<float>::lowest());
      rows[5].copy_(linspace(-110, 0, length));
      rows[6][0].fill_(3e38);
      Shape moved = shape;
      std::rotate(moved.begin() + axis, moved.begin() + axis + 1, moved.end());
      const Tensor x = rows.view(moved).movedim(-1, axis).contiguous();
      check_both(x, axis);
      const Tensor certain = softmax(x, axis).movedim(axis, -1).reshape(rows.shape());
      check_values(stack({certain[3][length - 1], certain[6][0]}), {1, 1}, exact);
    }
  });
}

TENON_TEST(cpu_softmax, slices_and_half_types) {
  const DeviceSession session("cpu");
  for (const auto& [shape, axis] : aspects) {
    BOOST_TEST_INFO_SCOPE(shape);
    const Tensor x = randn(shape);
    check_both(x.to(bfloat16), axis);
    BOOST_CHECK(is_softmax_of(softmax(x.to(float16), axis, {.dtype = float32}), x.to(float16), axis, false));
    check_both(x.slice(-1, 1), axis);
    check_both(x.slice(-1, 0, {}, 2), axis);
    check_both(x.narrow(0, 0, 1).expand(shape), axis);
    const Tensor overwritten = x.clone();
    compile([&, axis = axis] { overwritten.copy_(softmax(overwritten, axis)); })();
    BOOST_CHECK(is_softmax_of(overwritten, x, axis, false));
  }
}

TENON_TEST(cpu_softmax, results_that_are_streamed_past_the_caches) {
  const DeviceSession session("cpu");
  const ScopedThreadCount threads(3);
  const Tensor elements = randn({8'500'000});
  for (const auto& [width, axis] : {std::pair(8, 1), {1001, 1}, {2'100'001, 1}, {1001, 0}, {4099, 0}, {424'992, 0}}) {
    BOOST_TEST_INFO_SCOPE(width << ", axis " << axis);
    const Tensor x = elements.narrow(0, 1, (elements.numel() - 1) / width * width).view({-1, width});
    BOOST_CHECK(allclose(softmax(x, axis), exp(x - logsumexp(x, axis, {.keepdim = true})), {.rtol = 1e-5, .atol = 0}));
  }
}

}  // namespace
}  // namespace tenon::test
