// The op table's rows for attention.

#include <tenon/ops/attention.hpp>

#include "tests/ops/attention_reference.hpp"
#include "tests/ops/op_table.hpp"

#include <cmath>

namespace tenon::test {
namespace {

void add_attention_row(OpTable& table, const std::string& variant, const std::vector<Input>& inputs,
                       const AttentionOptions& options) {
  const bool is_bool = inputs.size() > 3 && inputs[3].dtype == bool_;
  table.add(
      "scaled_dot_product_attention:" + variant, inputs,
      [=](Tensors x) {
        AttentionOptions masked = options;
        if (x.size() > 3) masked.attn_mask = x[3];
        return scaled_dot_product_attention(x[0], x[1], x[2], masked);
      },
      [=](Arrays x) { return attended(x, options, is_bool); }, reals);
}

Array rotated(const Array& x, const std::function<double(const Position&)>& position, double base, bool interleaved) {
  const int64_t pairs = x.shape.back() / 2;
  return generate(x.shape, [&](const Position& at) {
    const int64_t pair = interleaved ? at.back() / 2 : at.back() % pairs;
    const int64_t first = interleaved ? 2 * pair : pair;
    const double a = x.at(with(at, at.size() - 1, first));
    const double b = x.at(with(at, at.size() - 1, first + (interleaved ? 1 : pairs)));
    const double angle = position(at) / std::pow(base, static_cast<double>(pair) / static_cast<double>(pairs));
    return at.back() == first ? a * std::cos(angle) - b * std::sin(angle) : b * std::cos(angle) + a * std::sin(angle);
  });
}

}  // namespace

void add_attention_rows(OpTable& table) {
  const Input query = real({2, batch, 2});
  const Input key = real({2, 4, 2});
  const Input value = real({2, 4, 2});
  add_attention_row(table, "plain", {real({2, 2}), real({batch, 2}), real({batch, 5})}, {});
  add_attention_row(table, "causal", {query, key, value}, {.is_causal = true, .scale = 0.3});
  add_attention_row(table, "masked", {query, key, value, mask({batch, 4})}, {.is_causal = true});
  add_attention_row(table, "biased", {query, real({4, 2}), value, real({2, 1, 4})}, {});
  add_attention_row(table, "grouped", {real({batch, 4, 1, 2}), key, value}, {.enable_gqa = true});

  table.add(
      "rotary_embedding", {real({2, batch, 4})}, [](Tensors x) { return rotary_embedding(x[0]); },
      [](Arrays x) { return rotated(x[0], [](const Position& at) { return at[1]; }, 10000, false); }, reals);
  table.add(
      "rotary_embedding:interleaved", {real({batch, 2, 6}), indices({batch, 2}, 100)},
      [](Tensors x) { return rotary_embedding(x[0], {x[1], 50, true}); },
      [](Arrays x) { return rotated(x[0], [&](const Position& at) { return x[1].at({at[0], at[1]}); }, 50, true); },
      reals);
}

}  // namespace tenon::test
