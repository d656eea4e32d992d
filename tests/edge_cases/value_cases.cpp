#include <tenon/tenon.hpp>

#include "tests/edge_cases/edge_cases.hpp"

#include <cmath>
#include <numbers>

namespace tenon::test {
namespace {

using Results = std::vector<Tensor>;

Tensor counting(const Shape& shape) { return arange(0.0, static_cast<double>(zeros(shape).numel())).reshape(shape); }
Tensor sizes_of(const Tensor& x) { return tensor(std::vector<int64_t>(x.shape().begin(), x.shape().end())); }

Results written_through_views() {
  const Tensor x = counting({3, 4});
  x.t()[1].mul_(10);
  x.index({Slice{1}, Slice{{}, {}, 2}}).add_(tensor({100}).expand({2, 2}));
  return {x, x.t()[Slice{1, 3}].sum(1)};
}

Results overlapping_writes() {
  const Tensor square = counting({2, 2});
  square += square.t();
  const Tensor later = counting({5});
  later[Slice{1}] = later[Slice{0, 4}];
  const Tensor earlier = counting({5});
  earlier[Slice{0, 4}] += earlier[Slice{1}];
  const Tensor by_own_row = counting({2, 2}) + 2;
  by_own_row /= by_own_row[0];
  const Tensor product = counting({2, 2});
  matmul_out(product, product, product);
  const Tensor scattered = counting({3});
  scattered.index_add_(0, tensor({1, 2, 0}), scattered);
  return {square, later, earlier, by_own_row, product, scattered};
}

Results empty_products() {
  const Tensor a = leaf({}, {3, 2, 0});
  const Tensor b = leaf({}, {3, 0, 3});
  const Tensor product = matmul(a, b);
  const Results gradients = grad(product.sum(), {a, b});
  return {product, sizes_of(product), sizes_of(gradients[0]), sizes_of(gradients[1]),
          linear(zeros({2, 0}), zeros({1, 0}), tensor({7.0}))};
}

Results with_nan() {
  const Tensor x = tensor({3.0, nan, 1.0, 5.0});
  return {stack({amax(x), amin(x), norm(x, inf), logsumexp(x)}),
          stack({argmax(x), argmin(x), argmax(x.expand({2, 4}).t(), 0)[1]}),
          relu(x),
          clamp(x, 2, 4),
          minimum(2, x),
          maximum(x, 2),
          argsort(x),
          topk(x, 2).indices,
          softmax(x, 0)};
}

Results extremes() {
  const Tensor x = tensor({1000.0, -1000.0});
  const Tensor masked = tensor({0.0, -inf});
  return {softplus(x),
          sigmoid(-x),
          logsumexp(tensor({{-inf, -inf}, {inf, 0.0}, {1000.0, 1000.0}}), 1),
          tanh(x),
          silu(x),
          elu(x),
          gelu(x),
          gelu(x, {GeluApproximation::Tanh}),
          softmax(x, 0),
          log_softmax(x, 0),
          log_softmax(masked, 0),
          cross_entropy(masked, tensor(0)),
          binary_cross_entropy_with_logits(x, tensor({0.0, 1.0}), {.reduction = Reduction::None})};
}

Results extreme_slopes() {
  const Tensor x = tensor({1000.0, -1000.0}).requires_grad_();
  Results slopes;
  for (const Tensor& y :
       {softplus(x), sigmoid(x), tanh(x), silu(x), elu(x), gelu(x), gelu(x, {GeluApproximation::Tanh}), logsumexp(x),
        binary_cross_entropy_with_logits(x, tensor({0.0, 1.0}))}) {
    slopes.push_back(grad(y.sum(), {x})[0]);
  }
  return slopes;
}

/// The second query may see no key.
Results fully_masked_row() {
  const Tensor scores = leaf({1, 1, 5, 2, 3, 4}, {2, 3});
  const Tensor hidden = tensor({{false, false, true}, {true, true, true}});
  const Tensor weights = masked_fill(softmax(masked_fill(scores, hidden, -inf), 1), hidden, 0);
  return {weights, grad(sum(weights * tensor({1, 2, 3})), {scores})[0]};
}

Results ignored_labels() {
  const Tensor logits = leaf({1, 2, 3, 4}, {2, 2});
  const Tensor labels = tensor({-100, -100});
  Results results;
  for (const Tensor& loss : {cross_entropy(logits, labels), nll_loss(logits, labels),
                             cross_entropy(logits, labels, {.reduction = Reduction::Sum, .label_smoothing = 0.1})}) {
    results.insert(results.end(), {loss, grad(loss, {logits})[0]});
  }
  return results;
}

Results half_sums() {
  const Tensor tall = ones({4096, 2}, {bfloat16});
  const Tensor first = zeros({4096}, {int64});
  return {softmax(zeros({4096}, {float16}), 0),
          mean(ones({65520}, {float16})),
          sum(tall, 0),
          sum(tall.t().contiguous(), 1),
          sum(tall.reshape({2, 64, 64}), {1, 2}),
          cumsum(tall, 0)[-1],
          matmul(tall.t(), tall),
          index_add(zeros({1, 2}, {bfloat16}), 0, first, tall),
          norm(full({4096}, 16, {float16}))};
}

Results cancellation() {
  const Tensor x = tensor({1.0, 2.0, 3.0}) + 1e6;
  return {var(x), std(x), layer_norm(x, {3}, {.eps = 1.0 / 3})};
}

Results integer_division() {
  constexpr int64_t lowest = std::numeric_limits<int64_t>::min();
  const Tensor a = tensor({-7, 7, -7, 7, 0});
  const Tensor b = tensor({2, -2, -2, 0, 0});
  return {floor_divide(a, b),
          remainder(a, b),
          floor_divide(a.to(int32), 0),
          a / b,
          floor_divide(tensor(lowest), -1) == lowest,
          remainder(tensor(lowest), -1)};
}

}  // namespace

std::vector<EdgeCase> value_cases() {
  const Line zero(4, 0);
  return {
      {"views", written_through_views, {{0, 10, 2, 3, 104, 50, 106, 7, 108, 90, 110, 11}, {150, 218}}, exact},
      {"overlap",
       overlapping_writes,
       {{0, 3, 3, 6}, {0, 0, 1, 2, 3}, {1, 3, 5, 7, 4}, {1, 1, 2, 5.0 / 3}, {2, 3, 6, 11}, {2, 1, 3}}},
      {"empty", empty_products, {Line(18, 0), {3, 2, 3}, {3, 2, 0}, {3, 0, 3}, {7, 7}}, exact},
      {"nan",
       with_nan,
       {Line(4, nan),
        {1, 1, 1},
        {3, nan, 1, 5},
        {3, nan, 2, 4},
        {2, nan, 1, 2},
        {3, nan, 2, 5},
        {2, 0, 3, 1},
        {1, 3},
        Line(4, nan)},
       exact},
      {"extremes",
       extremes,
       {{1000, 0},
        {0, 1},
        {-inf, inf, 1000 + std::numbers::ln2},
        {1, -1},
        {1000, 0},
        {1000, -1},
        {1000, 0},
        {1000, 0},
        {1, 0},
        {0, -2000},
        {0, -inf},
        {0},
        {1000, 1000}},
       Tolerance{.relative = 1e-7}},
      {"extreme_slopes", extreme_slopes, {{1, 0}, {0, 0}, {0, 0}, {1, 0}, {1, 0}, {1, 0}, {1, 0}, {1, 0}, {0.5, -0.5}}},
      {"masks", fully_masked_row, {{0.5, 0.5, 0, 0, 0, 0}, {-0.25, 0.25, 0, 0, 0, 0}}},
      {"ignored_labels", ignored_labels, {{nan}, zero, {nan}, zero, {0}, zero}, exact},
      {"half_sums",
       half_sums,
       {Line(4096, 1.0 / 4096),
        {1},
        Line(2, 4096),
        Line(2, 4096),
        Line(2, 4096),
        Line(2, 4096),
        Line(4, 4096),
        Line(2, 4096),
        {1024}},
       exact},
      {"cancellation", cancellation, {{1}, {1}, {-1, 0, 1}}},
      {"integers",
       integer_division,
       {{-4, -4, 3, 0, 0}, {1, -1, -1, 0, 0}, Line(5, 0), {-3.5, -3.5, 3.5, inf, nan}, {1}, {0}},
       exact},
  };
}

std::vector<BadIndexCase> bad_index_cases() {
  const auto table = [] { return ones({5, 5}); };
  return {
      {[=] { return gather(table(), 1, tensor({{0, 7}})); }, {"gather", "7", "5"}},
      {[=] { return gather(table(), 0, tensor({{-9}})); }, {"gather", "-9", "5"}},
      {[=] { return index_select(table(), 0, tensor({1, 70})); }, {"index_select", "70", "5"}},
      {[=] { return table()[tensor({-6})]; }, {"index", "5"}},
      {[=] { return scatter(table(), 0, tensor({{8}}), 2); }, {"scatter", "8", "5"}},
      {[=] { return scatter_add(table(), 0, tensor({{8}}), table()); }, {"scatter_add", "8", "5"}},
      {[=] { return index_add(table(), 0, tensor({9}), ones({1, 5})); }, {"index_add", "9", "5"}},
      {[=] { return embedding(tensor({int64_t{1} << 40}), table()); }, {"embedding", "1099511627776", "5"}},
      {[=] { return cross_entropy(table(), tensor({0, 1, 6, 2, 3})); }, {"cross_entropy", "6", "5"}},
      {[=] { return nll_loss(table(), tensor({0, 1, -2, 2, 3})); }, {"nll_loss", "-2", "5"}},
      {[] { return one_hot(tensor({0, 6}), 5); }, {"one_hot", "6", "5"}},
  };
}

}  // namespace tenon::test
