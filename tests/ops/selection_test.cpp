// Assigning through `x[positions]` and `x[mask]`, and the indices that must not compile.

#include "tests/support/test.hpp"

namespace tenon::test {
namespace {

#define COMPILES(statement) \
  []<class T = Tensor>(std::type_identity<T> = {}) { return requires(T x, T picks) { statement; }; }()

static_assert(COMPILES(x[picks] += 1) && COMPILES(x[picks] = x[picks]) && COMPILES(x[0][picks] = 1));
static_assert(COMPILES(x[picks][0].sum()) && COMPILES(x[picks].slice(0, 1) + 1) && COMPILES(x[Slice{}] = 1));
static_assert(!COMPILES(x[picks].add_(1)) && !COMPILES(x[picks].zero_()) && !COMPILES(x[picks].normal_()));
static_assert(!COMPILES(x[picks].clamp_(0, 1)) && !COMPILES(x[picks].copy_(x)) &&
              !COMPILES(matmul_out(x[picks], x, x)));
static_assert(COMPILES(x[0].add_(1)) && COMPILES(x.t().select(0, 0).zero_()) && COMPILES(matmul_out(x[0], x, x)));
static_assert(!COMPILES(x[picks][0].mul_(2)) && !COMPILES(x[picks].index({0, 1}).fill_(1)));
static_assert(!COMPILES((x[{1, 2}])) && !COMPILES((x[{{}, 2}])) && !COMPILES(x[{}]));
static_assert(!COMPILES(x[0.5]) && !COMPILES(x[true]) && !COMPILES(x.index({true})) && !COMPILES((Slice{}, x)));

Tensor six_in_rows() { return arange(6.0).reshape({3, 2}); }

TENON_BACKEND_TEST(selection, assignments_write) {
  const Tensor f = six_in_rows();
  f[tensor({0, -1})] += 1;
  check_values(f, {1, 2, 2, 3, 5, 6});
  f[f > 2] *= 5;
  check_values(f, {1, 2, 2, 15, 25, 30});
  f[tensor({true, false, false})] /= 2;
  f[tensor(1)] -= tensor({1, 5});
  f[tensor({{2}})] %= 7;
  check_values(f, {0.5, 1, 1, 10, 4, 2});
  f[tensor({0, 1})] = f[tensor({1, 0})];
  f[tensor({2})] = tensor({7, 8});
  check_values(f, {1, 10, 0.5, 1, 7, 8});
  f[f > 100] = 3;
  f[tensor({0, 0})] += 1;
  f[2][tensor({1})] = -1;
  check_values(f, {2, 11, 0.5, 1, 7, -1});
}

TENON_BACKEND_TEST(selection, so_do_those_to_a_part) {
  const Tensor f = six_in_rows();
  f[tensor({2, 0})][0] = 9;
  f[tensor({true, true, false})].select(1, 1) *= 10;
  f[tensor({1, 2})][tensor({0})][Slice{}].index({0, 0}) -= 5;
  check_values(f, {0, 10, -3, 30, 9, 9});
}

TENON_BACKEND_TEST(selection, a_mask_writes_through_any_view) {
  const Tensor f = six_in_rows();
  f.t()[f.t() >= 3] = tensor({30, 40, 50});
  check_values(f, {0, 1, 2, 40, 30, 50});
  f[tensor(true)] += 1;
  f[tensor(false)] = 0;
  check_values(f, {1, 2, 3, 41, 31, 51});
}

TENON_BACKEND_TEST(selection, one_with_a_name_is_a_copy) {
  Tensor f = six_in_rows();
  auto y = f[tensor({0})];
  y += 1;
  y.mul_(2);
  y[0][0] = 9;
  check_values(y, {9, 4});
  y = y * 2;
  y = f[tensor({1})];
  std::move(y) += 1;
  const auto doubled = [](const Tensor& x) {
    x[0] += 1;
    x[tensor({0})] += 1;
    return x.mul_(2).sum();
  };
  check_values(doubled(f[tensor({2})]), {26});
  check_values(f, {0, 1, 2, 3, 4, 5});

  const std::size_t before = session.device().pool_stats().allocated_bytes;
  f = zeros({1000, 1000});
  const auto row = f[tensor({0})];
  f = Tensor();
  BOOST_CHECK_LT(session.device().pool_stats().allocated_bytes, before + 2 * row.numel() * sizeof(float));
}

TENON_BACKEND_TEST(selection, gradients_follow_the_write) {
  const auto edit = [](const TensorList& in) {
    const Tensor y = in[0].clone();
    y[tensor({2, 0})] *= in[1];
    y.t()[tensor({{false, true, false}, {false, false, true}})] = in[1].square();
    return y.square();
  };
  const TensorList inputs{leaf({1, 2, 3, 4, 5, 6}, {3, 2}), leaf({0.5, -2})};
  BOOST_CHECK(gradcheck(edit, inputs) && gradgradcheck(edit, inputs));
  TENON_CHECK_THROWS(AutogradError, inputs[1][tensor({0})] += 1, "leaf");
  const NoGrad no_grad;
  inputs[1][tensor({0})] += 1;
  check_values(inputs[1], {1.5, -2});
}

TENON_BACKEND_TEST(selection, rows_of_a_transposed_table_are_copied_together_once) {
  const Tensor table = randn({12, 5}).t();
  const Tensor picks = randint(5, {40});
  const Tensor expected = table.contiguous()[picks];
  const auto step = compile([&] { return index_select(table, 0, picks) * 2; });
  check_close(table[picks], expected, exact);
  check_close(step(), expected * 2, exact);
  BOOST_CHECK_EQUAL(step.plan().recorded_launches, 3U);
  if (has_every_kernel()) BOOST_CHECK_EQUAL(step.plan().kernels.size(), 2U);
}

TENON_BACKEND_TEST(selection, in_a_compiled_step) {
  const Tensor counts = zeros({4});
  const auto step = compile([&](const Tensor& seen) {
    counts[seen] += 1;
    return counts[seen];
  });
  for (const int last : {1, 2, 3}) step(tensor({0, last}));
  check_values(step(arange(4)[tensor({0, 3})]), {4, 2});
  check_values(counts, {4, 1, 1, 2});
  BOOST_CHECK_GT(step.stats().replays, 0);
}

TENON_BACKEND_TEST(selection, mistakes) {
  const Tensor f = arange(3);
  TENON_CHECK_THROWS(ShapeError, (f[tensor({0, 1})] = ones({3})), "assignment by index", "[3]", "[2]");
  TENON_CHECK_THROWS(DTypeError, f[tensor({0})] /= 2, "int64");
  TENON_CHECK_THROWS(ValueError, f.expand({2, 3})[tensor({0})] = 1, "broadcast view");
  TENON_CHECK_THROWS(IndexError, (f[tensor({3})] = 1, session.synchronize()), "3");
  check_values(f, {0, 1, 2});
}

}  // namespace
}  // namespace tenon::test
