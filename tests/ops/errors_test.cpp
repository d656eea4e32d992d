// A wrong argument names the op and the values, and changes no operand.

#include "tests/support/test.hpp"

namespace tenon::test {
namespace {

constexpr int64_t vast = int64_t{1} << 40;

/// Each member function makes wrong calls, which must leave the operands as they were.
struct Mistakes {
  void axis_out_of_range() const;
  void axis_twice() const;
  void shapes_that_do_not_fit() const;
  void other_wrong_shapes() const;
  void wrong_dtypes() const;
  void wrong_values() const;

  Tensor x = arange(6.0).reshape({2, 3});
  Tensor whole = arange(2);
  Tensor four = ones({4});
  Tensor index = zeros({2, 3}, {int64});
};

void Mistakes::axis_out_of_range() const {
  for (const int axis : {3, -4}) {
    const auto check = [&](const char* op, const std::function<void()>& call) {
      BOOST_TEST_INFO_SCOPE(op);
      check_throws(typeid(ShapeError), call, {op, std::to_string(axis), "[2, 3]"});
    };
    check("size", [&] { x.size(axis); });
    check("flatten", [&] { flatten(x, axis); });
    check("squeeze", [&] { squeeze(x, axis); });
    check("unsqueeze", [&] { unsqueeze(x, axis); });
    check("transpose", [&] { transpose(x, 0, axis); });
    check("permute", [&] { permute(x, {0, axis}); });
    check("slice", [&] { slice(x, axis); });
    check("narrow", [&] { narrow(x, axis, 0, 1); });
    check("select", [&] { select(x, axis, 0); });
    check("diagonal", [&] { diagonal(x, 0, 0, axis); });
    check("split", [&] { split(x, 1, axis); });
    check("chunk", [&] { chunk(x, 1, axis); });
    check("cat", [&] { cat({x, x}, axis); });
    check("stack", [&] { stack({x, x}, axis); });
    check("flip", [&] { flip(x, axis); });
    check("roll", [&] { roll(x, 1, axis); });
    check("gather", [&] { gather(x, axis, index); });
    check("index_select", [&] { index_select(x, axis, whole); });
    check("scatter", [&] { scatter(x, axis, index, x); });
    check("scatter_add_", [&] { x.scatter_add_(axis, index, x); });
    check("index_add_", [&] { x.index_add_(axis, whole, x); });
    check("sum", [&] { sum(x, {0, axis}); });
    check("mean", [&] { mean(x, axis); });
    check("prod", [&] { prod(x, axis); });
    check("amax", [&] { amax(x, axis); });
    check("argmin", [&] { argmin(x, axis); });
    check("any", [&] { any(x, axis); });
    check("logsumexp", [&] { logsumexp(x, axis); });
    check("std", [&] { std(x, axis); });
    check("norm", [&] { norm(x, 2, axis); });
    check("cumsum", [&] { cumsum(x, axis); });
    check("sort", [&] { sort(x, axis); });
    check("topk", [&] { topk(x, 1, axis); });
    check("log_softmax", [&] { log_softmax(x, axis); });
  }
}

void Mistakes::axis_twice() const {
  TENON_CHECK_THROWS(ShapeError, sum(x, {1, -1}), "sum", "[1, -1]");
  TENON_CHECK_THROWS(ShapeError, flip(x, {0, 0}), "flip", "[0, 0]");
  TENON_CHECK_THROWS(ShapeError, permute(x, {1, 1}), "permute", "[1, 1]");
  TENON_CHECK_THROWS(ShapeError, diagonal(x, 0, 1, -1), "diagonal", "1");
}

void Mistakes::shapes_that_do_not_fit() const {
  const auto check = [](const char* op, const std::function<void()>& call) {
    BOOST_TEST_INFO_SCOPE(op);
    check_throws(typeid(ShapeError), call, {op, "[2, 3]", "[4]"});
  };
  check("add", [&] { x + four; });
  check("lt", [&] { lt(x, four); });
  check("clamp", [&] { clamp(x, 0, four); });
  check("where", [&] { where(four > 0, x, 0); });
  check("masked_fill", [&] { masked_fill(x, four > 0, 0); });
  check("masked_select", [&] { masked_select(x, four > 0); });
  check("isclose", [&] { isclose(x, four); });
  check("mul_", [&] { x.mul_(four); });
  check("copy_", [&] { x.copy_(four); });

  check("expand", [&] { expand(x, {4}); });
  check("cat", [&] { cat({x, four}); });
  check("stack", [&] { stack({x, four}); });
  check("split", [&] { split(x, Shape{4}); });
  check("repeat", [&] { repeat(x, {4}); });
  check("gather", [&] { gather(x, 0, four.to(int64)); });
  check("scatter_", [&] { x.scatter_(0, index, four); });
  check("index_add_", [&] { x.index_add_(0, whole, four); });
  check("matmul", [&] { matmul(x, four); });
  check("matmul_out", [&] { matmul_out(four, x.t().slice(0, 0, 2), x); });
  check("linear", [&] { linear(four, x); });
  check("linear", [&] { linear(x, x, four); });
  check("dot", [&] { dot(x, four); });
  check("outer", [&] { outer(x, four); });
  check("layer_norm", [&] { layer_norm(x, {4}); });
  check("rms_norm", [&] { rms_norm(x, {2, 3}, {.weight = four}); });
  check("cross_entropy", [&] { cross_entropy(x, four.to(int64)); });
  check("mse_loss", [&] { mse_loss(x, four); });
  check("kl_div", [&] { kl_div(x, four); });
}

void Mistakes::other_wrong_shapes() const {
  TENON_CHECK_THROWS(ShapeError, x[0].add_(x), "add_", "[3]", "[2, 3]");
  TENON_CHECK_THROWS(ShapeError, mse_loss(x, x[0]), "mse_loss", "[2, 3]", "[3]");
  TENON_CHECK_THROWS(ShapeError, x.item<float>(), "item", "[2, 3]");
  TENON_CHECK_THROWS(ShapeError, x.t().view({6}), "view", "[3, 2]", "reshape");
  TENON_CHECK_THROWS(ShapeError, reshape(x, {4}), "reshape", "6 elements", "[4]");
  TENON_CHECK_THROWS(ShapeError, reshape(x, {-1, -1}), "reshape", "[-1, -1]");
  TENON_CHECK_THROWS(ShapeError, reshape(zeros({0}), {0, -1}), "reshape", "[0, -1]");
  TENON_CHECK_THROWS(ShapeError, zeros({2, -3}), "zeros", "[2, -3]");
  TENON_CHECK_THROWS(ShapeError, tensor(std::vector{1, 2, 3}, {2, 2}), "tensor", "3", "[2, 2]");
  TENON_CHECK_THROWS(ShapeError, tensor({{1, 2}, {3}}), "tensor", "[2]", "[1]");
  TENON_CHECK_THROWS(ShapeError, narrow(x, 1, 2, 5), "narrow", "5", "3");
  TENON_CHECK_THROWS(ValueError, topk(x, 4), "topk", "4", "3");
  TENON_CHECK_THROWS(ShapeError, tril(four), "tril", "[4]");
  TENON_CHECK_THROWS(ShapeError, pad(x, {1}), "pad", "[1]");
  TENON_CHECK_THROWS(ShapeError, pad(x, {3, 0}, {PadMode::Reflect}), "pad", "3");
  TENON_CHECK_THROWS(ShapeError, pad(x, {-2, -2}), "pad", "-2");
  TENON_CHECK_THROWS(ShapeError, gather(x, 0, zeros({1, 4}, {int64})), "gather", "[1, 4]", "[2, 3]");
  TENON_CHECK_THROWS(ShapeError, matmul(x, tensor(1.0)), "matmul", "[]");
  TENON_CHECK_THROWS(ShapeError, matmul(ones({2, 1, 1}), ones({3, 1, 1})), "matmul", "[2, 1, 1]", "[3, 1, 1]");
  TENON_CHECK_THROWS(ShapeError, linear_backward(four, x, x), "linear_backward", "[4]");
  TENON_CHECK_THROWS(ShapeError, matmul_backward(four, x, x.t()), "matmul_backward", "[4]");
  TENON_CHECK_THROWS(ShapeError, einsum("ij,j", {x, four}), "einsum", "3", "4");
  TENON_CHECK_THROWS(ShapeError, embedding(whole, four), "embedding", "[4]");
  TENON_CHECK_THROWS(ShapeError, cross_entropy(x, whole, {.weight = four}), "cross_entropy", "[4]");
  TENON_CHECK_THROWS(IndexError, x[2], "2");
  TENON_CHECK_THROWS(IndexError, select(x, 1, -4), "select", "-4", "3");
}

void Mistakes::wrong_dtypes() const {
  const Tensor wide = x.to(float64);
  TENON_CHECK_THROWS(DTypeError, whole.add_(0.5), "add_", "int64", "float32");
  TENON_CHECK_THROWS(DTypeError, matmul(x, wide.t()), "matmul", "float32", "float64");
  TENON_CHECK_THROWS(DTypeError, matmul_out(x, eye(2, {float64}), wide), "matmul_out", "float32", "float64");
  TENON_CHECK_THROWS(DTypeError, linear(x, wide), "linear", "float32", "float64");
  TENON_CHECK_THROWS(DTypeError, gather(x, 0, x), "gather", "float32");
  TENON_CHECK_THROWS(DTypeError, x[x], "float32");
  TENON_CHECK_THROWS(DTypeError, x.scatter_add_(0, index, wide), "scatter_add_", "float32", "float64");
  TENON_CHECK_THROWS(DTypeError, embedding(x, x), "embedding", "float32");
  TENON_CHECK_THROWS(DTypeError, one_hot(x, 9), "one_hot", "float32");
  TENON_CHECK_THROWS(DTypeError, nll_loss(x, whole.to(float32)), "nll_loss", "float32");
  TENON_CHECK_THROWS(DTypeError, where(x, x, x), "where", "float32");
  TENON_CHECK_THROWS(DTypeError, x.masked_fill_(index, 0), "masked_fill_", "int64");
  TENON_CHECK_THROWS(DTypeError, whole.uniform_(), "uniform_", "int64");
  TENON_CHECK_THROWS(DTypeError, zeros({1}, {.dtype = int32, .requires_grad = true}), "int32");
}

void Mistakes::wrong_values() const {
  TENON_CHECK_THROWS(ValueError, slice(x, 0, 0, 2, -1), "slice", "-1");
  TENON_CHECK_THROWS(ValueError, split(x, 0), "split", "0");
  TENON_CHECK_THROWS(ValueError, chunk(x, -2), "chunk", "-2");
  TENON_CHECK_THROWS(ValueError, cat({}), "cat");
  TENON_CHECK_THROWS(ValueError, clamp(x, {}, {}), "clamp");
  TENON_CHECK_THROWS(ValueError, arange(0, 5, 0), "arange", "step");
  TENON_CHECK_THROWS(ValueError, arange(nan), "arange", "nan");
  TENON_CHECK_THROWS(ValueError, randint(5, 5, {1}), "randint", "5");
  TENON_CHECK_THROWS(ValueError, randint(300, {1}, {uint8}), "randint", "299", "uint8");
  TENON_CHECK_THROWS(ValueError, x.normal_(0, -1), "normal_", "-1");
  TENON_CHECK_THROWS(ValueError, dropout(x, 1.5), "dropout", "1.5");
  TENON_CHECK_THROWS(ValueError, huber_loss(x, x, {.delta = 0}), "huber_loss", "delta");
  TENON_CHECK_THROWS(ValueError, mse_loss(x, x, {Reduction::BatchMean}), "mse_loss", "BatchMean");
  TENON_CHECK_THROWS(ValueError, cross_entropy(x, whole, {.label_smoothing = 2}), "label_smoothing", "2");
  for (const char* equation : {"ij,jk", "ij->k", "ij->ii", "i1", "..ij"}) {
    TENON_CHECK_THROWS(ValueError, einsum(equation, {x}), "einsum", equation);
  }
  TENON_CHECK_THROWS(ValueError, x + Tensor(), "undefined");
  TENON_CHECK_THROWS(ValueError, x.copy_(Tensor()), "undefined");
  TENON_CHECK_THROWS(ValueError, Tensor().shape(), "undefined");
}

void add_mistake_tests() {
  const auto add = [](const std::string& name, void (Mistakes::*make)() const) {
    add_backend_test("errors/" + name, [=](DeviceSession& /*session*/) {
      const Mistakes mistakes;
      (mistakes.*make)();
      check_close(mistakes.x, Array{{2, 3}, {0, 1, 2, 3, 4, 5}}, exact);
      check_close(mistakes.whole, Array{{2}, {0, 1}}, exact);
      check_close(mistakes.four, filled({4}, 1), exact);
    });
  };
  add("axis_out_of_range", &Mistakes::axis_out_of_range);
  add("axis_twice", &Mistakes::axis_twice);
  add("shapes_that_do_not_fit", &Mistakes::shapes_that_do_not_fit);
  add("other_wrong_shapes", &Mistakes::other_wrong_shapes);
  add("wrong_dtypes", &Mistakes::wrong_dtypes);
  add("wrong_values", &Mistakes::wrong_values);
}

const bool mistake_tests_added = add_tests_from(add_mistake_tests);

TENON_BACKEND_TEST(errors, sizes_that_overflow) {
  const Tensor one = ones({1, 1});
  const Tensor tall = one.expand({vast, 1});
  const auto check = [](const char* op, const std::function<void()>& call) {
    BOOST_TEST_INFO_SCOPE(op);
    check_throws(typeid(ShapeError), call, {op});
  };
  TENON_CHECK_THROWS(ShapeError, empty({vast, vast}), "empty", "[1099511627776, 1099511627776]");
  check("zeros", [] { zeros({int64_t{1} << 62}); });  // Only the count of bytes overflows.
  check("zeros", [] { zeros({vast, vast, 0}); });
  check("rand", [] { rand({vast, vast}); });
  check("eye", [] { eye(vast); });
  check("arange", [] { arange(1e30); });
  check("arange", [] { arange(INT64_MIN, INT64_MAX); });
  check("expand", [&] { one.expand({vast, vast}); });
  check("reshape", [&] { one.reshape({vast, vast, -1}); });
  check("repeat", [&] { repeat(tall, {vast, 1}); });
  check("pad", [&] { pad(one, {INT64_MAX, INT64_MAX}); });
  check("split", [&] { split(one, {INT64_MAX, INT64_MAX, 3}); });
  check("narrow", [&] { narrow(one, 0, 1, INT64_MAX); });
  check("add", [&] { tall + tall.t(); });
  check("matmul", [&] { matmul(tall, tall.t()); });
  check("linear", [&] { linear(tall, tall); });
  check("outer", [&] { outer(tall.squeeze(), tall.squeeze()); });
  check("embedding", [&] { embedding(tensor({0}).expand({vast}), tall.t()); });
  check("index_select", [&] { index_select(tall, 1, tensor({0}).expand({vast})); });
  check("one_hot", [] { one_hot(tensor({0, 0, 0}), INT64_MAX); });
}

TENON_BACKEND_TEST(errors, extreme_arguments_that_are_valid) {
  const Tensor x = arange(4).reshape({2, 2});
  check_values(x.slice(0, INT64_MIN, INT64_MAX, INT64_MAX), {0, 1});
  check_values(split(x, INT64_MAX)[0], {0, 1, 2, 3});
  check_values(chunk(x, INT64_MAX)[1], {2, 3});
  check_values(diagonal(x, INT64_MIN), {});
  check_values(tril(x, INT64_MAX), {0, 1, 2, 3});
  check_values(triu(x, INT64_MIN), {0, 1, 2, 3});
  check_values(roll(x, INT64_MIN, 0), {0, 1, 2, 3});
}

}  // namespace
}  // namespace tenon::test
