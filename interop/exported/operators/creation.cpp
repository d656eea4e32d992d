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

/// A tensor that is the argument at position `i` everywhere.
Tensor constant(const Call& c, std::size_t i, const Shape& shape, const TensorOptions& options) {
  if (c.is_complex(i)) return empty(shape, options).fill_(c.operand(i));
  return full(shape, c.number_in(i, *options.dtype), options);
}

Tensor constant_like(const Call& c, const TensorOptions& options) {
  if (c.is_complex(1)) return constant(c, 1, c[0].shape(), options);
  return full_like(c[0], c.number_in(1, *options.dtype), options);
}

Tensor filled(const Call& c) {
  return c.is_tensor(1) ? c.like_self(1).expand_as(c[0]) : constant_like(c, c[0].options());
}

Tensor normal_around(const Call& c) {
  const std::vector<Tensor> both = broadcast_tensors({c[c.is_tensor(0) ? 0 : 1], c[c.is_tensor(1) ? 1 : 0]});
  return (c.operand(0) + c.operand(1) * randn_like(both[0])).detach();
}

Tensor bernoulli_like(const Call& c) {
  if (!c.has(1)) return c.node().write == Node::Write::None ? bernoulli(c[0]) : empty_like(c[0]).bernoulli_();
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
      {"full", "size fill_value dtype?", [](Call& c) { return constant(c, 1, c.sizes(0), c.made()); }},
      {"scalar_tensor", "s dtype?", [](Call& c) { return constant(c, 0, {}, c.made()); }},
      {"new_empty new_empty_strided", "self size dtype? stride?",
       [](Call& c) { return empty(c.sizes(1), like(c, 2)); }},
      {"new_zeros", "self size dtype?", [](Call& c) { return zeros(c.sizes(1), like(c, 2)); }},
      {"new_ones", "self size dtype?", [](Call& c) { return ones(c.sizes(1), like(c, 2)); }},
      {"new_full", "self size fill_value dtype?", [](Call& c) { return constant(c, 2, c.sizes(1), like(c, 3)); }},
      {"empty_like", "self dtype?", [](Call& c) { return empty_like(c[0], like(c, 1)); }},
      {"zeros_like zero", "self dtype?", [](Call& c) { return zeros_like(c[0], like(c, 1)); }},
      {"ones_like", "self dtype?", [](Call& c) { return ones_like(c[0], like(c, 1)); }},
      {"full_like", "self fill_value dtype?", [](Call& c) { return constant_like(c, like(c, 2)); }},
      {"fill", "self value", [](Call& c) { return filled(c); }},
      {"fill_", "self value", [](Call& c) { return c[0].fill_(c.operand(1)); }},
      {"zero_", "self dtype?", [](Call& c) { return c[0].zero_(); }},
      {"arange", "start=0 end step=1 dtype?",
       [](Call& c) { return arange(c.number(0), c.number(1), c.number(2), c.made()); }},
      {"_dim_arange", "like dim", [](Call& c) { return arange(c[0].size(c.integer(1))); }},
      {"linspace", "start end steps dtype?",
       [](Call& c) { return linspace(c.real(0), c.real(1), c.integer(2), c.made()); }},
      {"logspace", "start end steps base=10.0 dtype?",
       [](Call& c) { return logspace(c.real(0), c.real(1), c.integer(2), c.real(3), c.made()); }},
      {"eye", "n m? dtype?", [](Call& c) { return eye(c.integer(0), c.integer(c.has(1) ? 1 : 0), c.made()); }},
      {"one_hot", "self num_classes=-1", [](Call& c) { return one_hot(c[0], c.integer(1)); }},
      {"tril_indices", "row col offset=0 dtype?",
       [](Call& c) { return tril_indices(c.integer(0), c.integer(1), c.integer(2)); }},
      {"triu_indices", "row col offset=0 dtype?",
       [](Call& c) { return triu_indices(c.integer(0), c.integer(1), c.integer(2)); }},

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
