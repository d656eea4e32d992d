// The ops that make tensors, random ones too. Each takes its dtype from PyTorch's result.

#include "interop/exported/operator.hpp"

#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/random.hpp>
#include <tenon/ops/views.hpp>

#include <numbers>

namespace tenon::detail::exported {
namespace {

/// Without a `dtype` argument, at position `i`, that of the first argument, which autocast may have changed.
TensorOptions like(const Call& c, std::size_t i) {
  return {.dtype = c.maybe_dtype(i).value_or(c[0].dtype()), .device = c[0].device()};
}

Tensor filled(const Call& c) {
  return c.is_tensor(1) ? c.like_self(1).expand_as(c[0]) : full_like(c[0], c.number_in(1, c[0].dtype()));
}

Tensor cosine_window(const Call& c, double constant, double first, double second = 0) {
  const std::int64_t length = c.integer(0);
  if (length < 2) return ones({length}, c.made());
  const auto period = static_cast<double>(c.flag(1) ? length : length - 1);
  const Tensor angle = arange(length, {.dtype = float64}) * (2 * std::numbers::pi / period);
  return constant - first * cos(angle) + second * cos(2 * angle);
}

Tensor triangular_window(const Call& c) {
  const std::int64_t length = c.integer(0);
  if (length < 2) return ones({length}, c.made());
  return 1 - abs(arange(length, {.dtype = float64}) * 2 / (c.flag(1) ? length : length - 1) - 1);
}

/// Computed on the host, so that nothing waits for the device to count them.
Tensor triangle_positions(const Call& c, bool is_upper) {
  const std::int64_t rows = c.integer(0), columns = c.integer(1), offset = c.integer(2);
  std::vector<std::int64_t> pairs;
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t column = 0; column < columns; ++column) {
      if (is_upper ? column - row >= offset : column - row <= offset) pairs.insert(pairs.end(), {row, column});
    }
  }
  return tensor(pairs, {std::ssize(pairs) / 2, 2}).t();
}

Tensor normal_around(const Call& c) {
  const std::vector<Tensor> both = broadcast_tensors({c[c.is_tensor(0) ? 0 : 1], c[c.is_tensor(1) ? 1 : 0]});
  return (c.operand(0) + c.operand(1) * randn_like(both[0])).detach();
}

Tensor bernoulli_like(const Call& c) {
  if (!c.has(1)) return bernoulli(c[0]);
  return c.is_tensor(1) ? bernoulli(c[1].expand_as(c[0])) : empty_like(c[0]).bernoulli_(c.real(1));
}

}  // namespace

Operators creation_operators() {
  static constexpr Operator table[] = {
      // The strides, where anything depends on them, come from PyTorch's result.
      {"empty empty_strided empty_permuted", "size stride|physical_layout? dtype?",
       [](Call& c) { return empty(c.sizes(0), c.made()); }},
      {"zeros _efficientzerotensor", "size dtype?", [](Call& c) { return zeros(c.sizes(0), c.made()); }},
      {"ones", "size dtype?", [](Call& c) { return ones(c.sizes(0), c.made()); }},
      {"full", "size fill_value dtype?",
       [](Call& c) { return full(c.sizes(0), c.number_in(1, c.result_dtype()), c.made()); }},
      {"scalar_tensor", "s dtype?", [](Call& c) { return full({}, c.number_in(0, c.result_dtype()), c.made()); }},
      {"new_empty new_empty_strided", "self size dtype? stride?",
       [](Call& c) { return empty(c.sizes(1), like(c, 2)); }},
      {"new_zeros", "self size dtype?", [](Call& c) { return zeros(c.sizes(1), like(c, 2)); }},
      {"new_ones", "self size dtype?", [](Call& c) { return ones(c.sizes(1), like(c, 2)); }},
      {"new_full", "self size fill_value dtype?",
       [](Call& c) { return full(c.sizes(1), c.number_in(2, *like(c, 3).dtype), like(c, 3)); }},
      {"empty_like", "self dtype?", [](Call& c) { return empty_like(c[0], like(c, 1)); }},
      {"zeros_like zero", "self dtype?", [](Call& c) { return zeros_like(c[0], like(c, 1)); }},
      {"ones_like", "self dtype?", [](Call& c) { return ones_like(c[0], like(c, 1)); }},
      {"full_like", "self fill_value dtype?",
       [](Call& c) { return full_like(c[0], c.number_in(1, *like(c, 2).dtype), like(c, 2)); }},
      {"fill", "self value", [](Call& c) { return filled(c); }},
      {"fill_", "self value", [](Call& c) { return c[0].fill_(c.operand(1)); }},
      {"zero_", "self dtype?", [](Call& c) { return c[0].zero_(); }},
      {"arange", "start=0 end step=1 dtype?",
       [](Call& c) { return arange(c.number(0), c.number(1), c.number(2), c.made()); }},
      {"_dim_arange", "like dim", [](Call& c) { return arange(c[0].size(c.integer(1))); }},
      {"linspace", "start end steps dtype?",
       [](Call& c) { return linspace(c.real(0), c.real(1), c.integer(2), c.made()); }},
      {"logspace", "start end steps base=10.0 dtype?",
       [](Call& c) { return pow(c.real(3), linspace(c.real(0), c.real(1), c.integer(2), {.dtype = float64})); }},
      {"eye", "n m? dtype?", [](Call& c) { return eye(c.integer(0), c.integer(c.has(1) ? 1 : 0), c.made()); }},
      {"one_hot", "self num_classes=-1", [](Call& c) { return one_hot(c[0], c.integer(1)); }},
      {"tril_indices", "row col offset=0 dtype?", [](Call& c) { return triangle_positions(c, false); }},
      {"triu_indices", "row col offset=0 dtype?", [](Call& c) { return triangle_positions(c, true); }},
      {"hann_window", "window_length periodic=True dtype?", [](Call& c) { return cosine_window(c, 0.5, 0.5); }},
      {"hamming_window", "window_length periodic=True alpha=0.54 beta=0.46 dtype?",
       [](Call& c) { return cosine_window(c, c.real(2), c.real(3)); }},
      {"blackman_window", "window_length periodic=True dtype?",
       [](Call& c) { return cosine_window(c, 0.42, 0.5, 0.08); }},
      {"bartlett_window", "window_length periodic=True dtype?", [](Call& c) { return triangular_window(c); }},

      {"rand", "size dtype?", [](Call& c) { return rand(c.sizes(0), c.made()); }},
      {"randn", "size dtype?", [](Call& c) { return randn(c.sizes(0), c.made()); }},
      {"rand_like", "self dtype?", [](Call& c) { return rand_like(c[0], like(c, 1)); }},
      {"randn_like", "self dtype?", [](Call& c) { return randn_like(c[0], like(c, 1)); }},
      {"randint", "low=0 high size dtype?", [](Call& c) { return randint(c.integer(0), c.integer(1), c.sizes(2)); }},
      {"randint_like random", "self low|from=0 high|to dtype?",
       [](Call& c) { return randint(c.integer(1), c.integer(2), c[0].shape()); }},
      {"randperm", "n dtype?", [](Call& c) { return randperm(c.integer(0)); }},
      {"uniform", "self from=0 to=1", [](Call& c) { return empty_like(c[0]).uniform_(c.real(1), c.real(2)); }},
      {"normal normal_functional", "self mean=0 std=1",
       [](Call& c) { return empty_like(c[0]).normal_(c.real(1), c.real(2)); }},
      {"normal", "mean std size dtype?",
       [](Call& c) { return empty(c.sizes(2), c.made()).normal_(c.real(0), c.real(1)); }},
      {"normal", "mean std=1", [](Call& c) { return normal_around(c); }},
      {"log_normal", "self mean=1 std=2", [](Call& c) { return exp(empty_like(c[0]).normal_(c.real(1), c.real(2))); }},
      {"cauchy", "self median=0 sigma=1",
       [](Call& c) { return c.real(1) + c.real(2) * tan((rand_like(c[0]) - 0.5) * std::numbers::pi); }},
      {"exponential", "self lambd=1", [](Call& c) { return empty_like(c[0]).exponential_(c.real(1)); }},
      {"bernoulli", "self p?", [](Call& c) { return bernoulli_like(c); }},
      {"multinomial", "self num_samples replacement=False",
       [](Call& c) { return multinomial(c[0], c.integer(1), {c.flag(2)}); }},
  };
  return table;
}

}  // namespace tenon::detail::exported
