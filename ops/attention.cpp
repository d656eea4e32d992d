// Attention's checks and its form in ordinary ops, and rotary embeddings.

#include "ops/attention.hpp"
#include "autograd/core_ops.hpp"
#include "autograd/random_state.hpp"
#include "autograd/tape.hpp"
#include "core/fail.hpp"
#include "ops/elementwise.hpp"
#include "ops/random.hpp"

#include <tenon/autograd.hpp>
#include <tenon/ops/creation.hpp>
#include <tenon/ops/indexing.hpp>
#include <tenon/ops/layers.hpp>
#include <tenon/ops/maps.hpp>
#include <tenon/ops/products.hpp>
#include <tenon/ops/views.hpp>

#include <algorithm>
#include <cmath>
#include <limits>

namespace tenon {

using namespace detail;

namespace {

constexpr const char* attention_op = "scaled_dot_product_attention";

Expr attention_weights(const Expr& score, const Expr& scale, const Expr& bias, const Expr& is_visible,
                       const Expr& lead) {
  constexpr double hidden = -std::numeric_limits<double>::infinity();
  const Expr sees = read_as(is_visible, Kind::Truth) && read_as(lead, Kind::Index) <= 0;
  const Expr x = where(sees, score * scale + bias, hidden);
  const Expr top = row_max(x);
  const Expr weight = exp(x - where(top == hidden, 0, top));
  const Expr total = row_sum(weight);
  return with_gradient(weight / where(total == 0, 1, total), x,
                       [](const Expr&, const Expr& y, const Expr& g) { return y * (g - row_sum(g * y)); });
}

Tensor with_dropout(const Tensor& weights, const Attention& block) {
  static const Formula& formula = builtin(
      attention_op,
      [](const Expr& weight, const Expr& query_seed, const Expr& key_seed, const Expr& threshold, const Expr& scale) {
        const Expr product = read_as(query_seed, Kind::Index) * read_as(key_seed, Kind::Index);
        const Expr draw = operation(Opcode::BitAnd, {product, std::int64_t{UINT32_MAX}});
        return where(draw < read_as(threshold, Kind::Index), 0, weight * scale);
      });
  const backend::AttentionAttributes& attributes = block.attributes;
  if (!block.query_seeds.defined()) return dropout(weights, attributes.dropout_p);
  return formula(Domain{weights.shape(), weights.dtype()},
                 {weights, block.query_seeds, block.key_seeds, number(std::int64_t{attributes.dropout_threshold()}),
                  number(1 / (1 - attributes.dropout_p))});
}

/// One number for each query and one for each key cost far less than one for each weight.
void draw_seeds(Attention& attention) {
  static const Formula& formula = builtin(attention_op, [](const Expr& key, const Expr& counter, const Expr& position) {
    return operation(Opcode::BitOr, {shifted_right(random_bits(key, counter, position), 32), 1});
  });
  const RandomCall call = next_random_call();
  const auto seeds = [&](Shape shape, std::int64_t first) {
    shape.back() = 1;
    return formula({.shape = shape, .dtype = uint32, .device = &current_session().device()},
                   {call.key, call.counter, position_operand(shape, contiguous_strides(shape), first)});
  };
  attention.query_seeds = seeds(attention.query.shape(), 0);
  attention.key_seeds = seeds(attention.key.shape(), attention.query_seeds.numel()).transpose(-2, -1);
}

/// Under a causal mask, the first query of `block` sees the keys up to number `first`.
Tensor attend_block(const Attention& block, std::int64_t first) {
  static const Formula& formula = builtin(attention_op, attention_weights);
  const Tensor scores = matmul(block.query, block.key.transpose(-2, -1));
  const Shape& shape = scores.shape();
  const AxisMask keys = axis_bit(shape.size() - 1);
  const bool is_bool = block.mask.defined() && block.mask.dtype() == bool_;
  // How far each key lies ahead of its query.
  const Tensor lead =
      block.attributes.causal ? position_operand({scores.size(-2), scores.size(-1)}, {-1, 1}, -first) : number(0);
  const Tensor weights = formula(Domain{shape, scores.dtype(), keys, reduced_shape(shape, keys)},
                                 {scores, number(block.attributes.scale), or_number(is_bool ? Tensor() : block.mask, 0),
                                  is_bool ? block.mask : number(true), lead});
  return matmul(with_dropout(weights, block), block.value);
}

Tensor with_heads(const Tensor& x, const Tensor& query) {
  if (!x.defined() || x.dim() < 3 || x.size(-3) == query.size(-3)) return x;
  Shape grouped = x.shape();
  grouped.insert_at(grouped.size() - 2, query.size(-3) / x.size(-3));
  return x.unsqueeze(-3).expand(grouped).flatten(-4, -3);
}

/// For an operand that broadcasts to the scores, or is undefined.
Tensor part_of(const Tensor& x, std::int64_t axis, std::int64_t first, std::int64_t end) {
  return x.defined() && x.size(axis) > 1 ? x.slice(axis, first, end) : x;
}

Shape leading_axes(const Tensor& x, std::size_t left_out) {
  Shape shape = x.shape();
  shape.resize(shape.size() - left_out);
  return shape;
}

/// Broadcasts the axes before the last two, except for grouped heads.
void broadcast_batches(Attention& operands, bool enable_gqa) {
  const auto is_grouped = [&](const Tensor& x) {
    return enable_gqa && x.dim() > 2 && operands.query.dim() > 2 && x.size(-3) > 0 && operands.query.size(-3) > 0 &&
           operands.query.size(-3) % x.size(-3) == 0;
  };
  const Shape& asking = view_of(operands.query).shape;
  const auto has_its_batch = [&](const Tensor& x) {
    const Shape& shape = view_of(x).shape;
    return shape.size() == asking.size() &&
           std::equal(shape.begin(), shape.end() - (is_grouped(x) ? 3 : 2), asking.begin());
  };
  if (has_its_batch(operands.key) && has_its_batch(operands.value)) return;
  Shape batch = leading_axes(operands.query, 2);
  for (const Tensor* x : {&operands.key, &operands.value}) {
    Shape own = leading_axes(*x, 2);
    if (is_grouped(*x)) own.back() = 1;
    const std::size_t shared = std::min(own.size(), batch.size());
    if (!std::equal(own.end() - shared, own.end(), batch.end() - shared,
                    [](auto a, auto b) { return a == b || a == 1 || b == 1; })) {
      fail<ShapeError>("{}: the batch and head axes of query {} and {} {} do not broadcast{}", attention_op,
                       operands.query.shape(), x == &operands.key ? "key" : "value", x->shape(),
                       enable_gqa ? "" : "; for grouped heads, set enable_gqa");
    }
    broadcast_into(attention_op, batch, own);
  }
  for (Tensor* x : {&operands.key, &operands.value, &operands.query}) {
    Shape shape = batch;
    if (x != &operands.query && is_grouped(*x)) shape.back() = x->size(-3);
    shape.append(Shape{x->size(-2), x->size(-1)});
    *x = expanded(*x, shape);
  }
}

Tensor checked_mask(const Tensor& mask, const Attention& operands) {
  if (!mask.defined()) return mask;
  Shape scores = operands.query.shape();
  scores.back() = operands.key.size(-2);
  if (mask.dtype() != bool_) require_floating(attention_op, mask.dtype(), "a mask that is not bool");
  if (!broadcasts_to(mask.shape(), scores)) {
    fail<ShapeError>("{}: mask {} does not broadcast to the scores {}", attention_op, mask.shape(), scores);
  }
  Shape padded = mask.shape();
  while (padded.size() < scores.size()) padded.insert_at(0, 1);
  return reshaped(mask, padded);
}

/// For `tokens` [batch, heads, L]. Plain broadcasting would give positions [batch, L] to the heads.
Tensor aligned_positions(const Tensor& positions, const Shape& tokens) {
  const Shape& given = positions.shape();
  Shape by_sample = given;
  Shape by_head = given;
  while (!given.empty() && by_sample.size() < tokens.size()) {
    by_sample.insert_at(by_sample.size() - 1, 1);
    by_head.insert_at(0, 1);
  }
  if (by_sample == by_head) {
    if (broadcasts_to(given, tokens)) return positions;
    fail<ShapeError>("rotary_embedding: positions {} do not broadcast to {}", given, tokens);
  }
  const bool fits_samples = broadcasts_to(by_sample, tokens);
  if (given.back() == tokens.back() ? fits_samples : !fits_samples && broadcasts_to(by_head, tokens)) {
    return reshaped(positions, fits_samples ? by_sample : by_head);
  }
  fail<ShapeError>(
      "rotary_embedding: positions {} are not [batch, L] for {}; reshape them to {} for each sample, or to {} for each "
      "head",
      given, tokens, by_sample, by_head);
}

}  // namespace

Tensor detail::attend_in_blocks(const Attention& attention) {
  const Autocast exact(std::nullopt);
  const DType dtype = attention.query.dtype();
  const DType compute = backend::register_type(dtype);
  Attention whole = attention;
  whole.query = cast(attention.query, compute);
  whole.key = with_heads(cast(attention.key, compute), whole.query);
  whole.value = with_heads(cast(attention.value, compute), whole.query);
  whole.key_seeds = with_heads(attention.key_seeds, whole.query);

  constexpr std::int64_t fewest_queries = 128;
  constexpr std::int64_t cached_scores = 1 << 20;
  const std::int64_t queries = whole.query.size(-2);
  const std::int64_t keys = whole.key.size(-2);
  const std::int64_t scores_each = reduced_count(whole.query.shape(), axis_bit(whole.query.dim() - 2) - 1) * keys;
  const std::int64_t step = std::max(fewest_queries, cached_scores / std::max<std::int64_t>(scores_each, 1));
  const std::int64_t lead = whole.attributes.causal_lead(queries, keys);
  if (queries <= step) return cast(attend_block(whole, lead), dtype);

  // Each block's scores are made again in backward, so only one block's exist at a time.
  TensorList blocks;
  for (std::int64_t first = 0; first < queries; first += step) {
    const std::int64_t end = std::min(first + step, queries);
    const std::int64_t seen =
        whole.attributes.causal ? std::clamp<std::int64_t>(end + lead, std::min<std::int64_t>(keys, 1), keys) : keys;
    const Attention settings{.attributes = whole.attributes,
                             .query_seeds = part_of(whole.query_seeds, -2, first, end),
                             .key_seeds = part_of(whole.key_seeds, -1, 0, seen)};
    TensorList inputs{whole.query.slice(-2, first, end), whole.key.slice(-2, 0, seen), whole.value.slice(-2, 0, seen)};
    if (whole.mask.defined()) inputs.push_back(part_of(part_of(whole.mask, -2, first, end), -1, 0, seen));
    const auto run_block = [settings, last_seen = first + lead](const TensorList& x) {
      const Tensor mask = x.size() > 3 ? x[3] : Tensor();
      return attend_block({x[0], x[1], x[2], mask, settings.attributes, settings.query_seeds, settings.key_seeds},
                          last_seen);
    };
    blocks.push_back(is_taped(borrow(inputs)) ? checkpoint(run_block, inputs) : run_block(inputs));
  }
  return cast(cat(blocks, -2), dtype);
}

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  require_floating(attention_op, query.dtype());
  if (query.dim() < 2 || key.dim() < 2 || value.dim() < 2 || query.size(-1) != key.size(-1) ||
      key.size(-2) != value.size(-2)) {
    fail<ShapeError>("{}: query {}, key {} and value {} must be [..., L, E], [..., S, E] and [..., S, V]", attention_op,
                     query.shape(), key.shape(), value.shape());
  }
  if (!(options.dropout_p >= 0 && options.dropout_p <= 1)) {
    fail<ValueError>("{}: dropout_p must lie in [0, 1], but is {}", attention_op, options.dropout_p);
  }
  const auto features = static_cast<double>(std::max<std::int64_t>(query.size(-1), 1));
  // A single query that is aligned to the last key sees them all.
  const bool is_causal = options.causal_lower_right ? query.size(-2) > 1 : options.is_causal;
  Attention attention{autocast_lowered(query),
                      autocast_lowered(key),
                      autocast_lowered(value),
                      {},
                      {.causal = is_causal,
                       .scale = options.scale.value_or(1 / std::sqrt(features)),
                       .lower_right = is_causal && options.causal_lower_right && query.size(-2) != key.size(-2),
                       .has_mask = options.attn_mask.defined(),
                       .dropout_p = options.dropout_p}};
  require_same_dtype(attention_op, attention.query, attention.key);
  require_same_dtype(attention_op, attention.query, attention.value);
  broadcast_batches(attention, options.enable_gqa);
  attention.mask = checked_mask(options.attn_mask, attention);
  if (options.dropout_p > 0 && options.dropout_p < 1 && !current_session().options().deterministic)
    draw_seeds(attention);
  Tensor fused = attend_fused(attention);
  return fused.defined() ? fused : attend_in_blocks(attention);
}

Tensor rotary_embedding(const Tensor& x, const RotaryOptions& options) {
  static const Formula& formula = builtin("rotary_embedding", [](const Expr& own, const Expr& other, const Expr& cosine,
                                                                 const Expr& sine, const Expr& side) {
    return own * cosine + where(read_as(side, Kind::Index) == 0, -other, other) * sine;
  });
  require_floating("rotary_embedding", x.dtype());
  if (x.dim() < 2 || x.size(-1) % 2 != 0)
    fail<ShapeError>("rotary_embedding: input {} must be [..., L, E] with E even", x.shape());
  if (!(options.base > 0)) fail<ValueError>("rotary_embedding: base must be positive, not {}", options.base);
  Shape shape = leading_axes(x, 1);
  const Tensor positions = options.positions.defined() ? aligned_positions(options.positions, shape)
                                                       : arange(x.size(-2), {.device = x.device()});

  // In float64, since a float32 angle at position 100,000 is off by a hundredth.
  const std::int64_t pairs = x.size(-1) / 2;
  const std::int64_t side = options.interleaved ? -1 : -2;
  const Tensor rates =
      pow(options.base, arange(pairs, {.dtype = float64, .device = x.device()}) / -static_cast<double>(pairs));
  const Tensor angles = (cast(positions, float64).unsqueeze(-1) * rates).unsqueeze(side);
  const DType compute = backend::register_type(x.dtype());
  shape.append(options.interleaved ? Shape{pairs, 2} : Shape{2, pairs});
  const Tensor split = reshaped(x, shape);
  const Tensor turned =
      formula(Domain{shape, x.dtype()}, {split, flip(split, side), cast(cos(angles), compute),
                                         cast(sin(angles), compute), coordinate_operand(shape, shape.size() + side)});
  return reshaped(turned, x.shape());
}

}  // namespace tenon
