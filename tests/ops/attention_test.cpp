// Attention at the sizes where it runs in blocks, or on a device's own kernels.

#include "tests/compiler/scenario.hpp"

namespace tenon::test {
namespace {

/// The textbook formula, in float64.
Tensor plain_attention(const List& x, const Tensor& sees, const Tensor& bias = {}) {
  const auto every_head = [&](const Tensor& y) {
    return index_select(y.to(float64), 1, floor_divide(arange(x[0].size(1)), x[0].size(1) / y.size(1)));
  };
  Tensor scores = matmul(x[0].to(float64), every_head(x[1]).transpose(2, 3)) / std::sqrt(x[0].size(3));
  if (bias.defined()) scores = scores + bias;
  return matmul(where(sees, softmax(where(sees, scores, -1e30), -1), 0), every_head(x[2]));
}

/// Query, key and value as views of one projection, with two query heads for each key head.
List heads_of(const Tensor& projection, int64_t features) {
  const Tensor heads = projection.reshape({projection.size(0), projection.size(1), -1, features}).transpose(1, 2);
  const int64_t group = heads.size(1) / 4;
  return {heads.slice(1, 0, 2 * group), heads.slice(1, 2 * group, 3 * group), heads.slice(1, 3 * group)};
}

struct AttentionCase {
  int64_t length = 0;
  int64_t features = 0;
  DType dtype = float32;
  double error = 0;

  void check(const AttentionOptions& options, const Tensor& sees, const Tensor& bias = {}) const {
    const Tensor projection = randn({2, length, 8 * features}, {dtype}).requires_grad_();
    const Tensor upstream = randn({2, 4, length, features}, {dtype});
    const auto with_gradient = [&](const Tensor& out) {
      return List{out.detach().to(float64), grad(out, {projection}, {.grad_outputs = {upstream.to(out.dtype())}})[0]};
    };
    const List expected = with_gradient(plain_attention(heads_of(projection, features), sees, bias));
    const auto function = [&] {
      const List x = heads_of(projection, features);
      return with_gradient(scaled_dot_product_attention(x[0], x[1], x[2], options));
    };
    const auto step = compile(function);
    for (const List& actual : {function(), step(), step(), step()}) {
      for (std::size_t i = 0; i < 2; ++i) check_close(actual[i], expected[i], within(error));
    }
  }

  void check_all() const {
    const Tensor all = ones({length, length}, {bool_});
    const Tensor some = rand({2, 1, length, length}) < 0.3;
    some.select(2, 1).zero_();
    const Tensor bias = randn({length, length}, {dtype});
    check({.enable_gqa = true}, all);
    check({.is_causal = true, .enable_gqa = true}, tril(all));
    check({.attn_mask = some, .is_causal = true, .enable_gqa = true}, tril(some));
    check({.attn_mask = some.slice(2, 0, 1), .enable_gqa = true}, some.slice(2, 0, 1));
    check({.attn_mask = some.slice(3, 0, 1), .enable_gqa = true}, some.slice(3, 0, 1));
    const Tensor padding = arange(length) < tensor(std::vector<int64_t>{3, length - 1}).view({2, 1, 1, 1});
    check({.attn_mask = padding, .enable_gqa = true}, padding);
    check({.attn_mask = where(some, bias, -inf), .enable_gqa = true}, some, bias);
  }
};

TENON_BACKEND_TEST(attention, many_tiles) { AttentionCase{370, 2, float32, 2e-5}.check_all(); }

TENON_BACKEND_TEST(attention, float32_heads_of_any_width) {
  for (const int64_t features : {37, 64, 80, 128}) {
    BOOST_TEST_INFO_SCOPE(features << " features");
    const AttentionCase sample{101, features, float32, 1e-5};
    const Tensor all = ones({sample.length, sample.length}, {bool_});
    const Tensor bias = randn({sample.length, sample.length});
    sample.check({.is_causal = true, .enable_gqa = true}, tril(all));
    sample.check({.attn_mask = bias, .enable_gqa = true}, all, bias);
  }
}

TENON_BACKEND_TEST(attention, float32_operands_keep_their_whole_range) {
  const Tensor query = rand({1, 2, 70, 16}) + 1;
  const Tensor key = randn({1, 2, 70, 16});
  const Tensor value = rand({1, 2, 70, 16}) + 1;
  const Tensor plain = scaled_dot_product_attention(query, key, value);
  check_close(scaled_dot_product_attention(query, key, value * 0x1p-122) * 0x1p122, plain, within(1e-5));

  const Tensor endless = value.clone();
  endless.select(2, 5).fill_(inf);
  check_close(scaled_dot_product_attention(query, key, endless), full_like(plain, inf), exact);

  const Tensor far = key.clone();
  far.select(2, 69).fill_(-inf);
  check_close(scaled_dot_product_attention(query, far, value),
              scaled_dot_product_attention(query, key.slice(2, 0, 69), value.slice(2, 0, 69)), within(1e-5));
}

TENON_BACKEND_TEST(attention, huge_and_tiny_float32_operands_have_their_gradients) {
  // With the longer sequences, blocks share the keys or the queries.
  for (const auto& [queries, keys] : {std::pair{70, 45}, {35, 1100}, {600, 19}}) {
    const List x{randn({1, 4, queries, 21}).requires_grad_(), randn({1, 2, keys, 21}).requires_grad_(),
                 randn({1, 2, keys, 21}).requires_grad_(), randn({queries, keys}).requires_grad_()};
    const Tensor upstream = randn(x[0].shape());
    // Powers of two that cancel, for the queries and for the values.
    const auto scaled = [&](double first, double second) {
      manual_seed(5);
      const Tensor out = scaled_dot_product_attention(
                             x[0] * first, x[1] / first, x[2] * second,
                             {.attn_mask = x[3], .dropout_p = 0.25, .is_causal = keys < 1000, .enable_gqa = true}) /
                         second;
      List results = grad(out, x, {.grad_outputs = {upstream}});
      results.push_back(out.detach());
      return results;
    };
    const List expected = scaled(1, 1);
    for (const List& actual : {scaled(0x1p114, 1), scaled(0x1p-114, 1), scaled(1, 0x1p114), scaled(1, 0x1p-114)}) {
      for (std::size_t i = 0; i < expected.size(); ++i) check_close(actual[i], expected[i], within(2e-5));
    }
  }
}

TENON_BACKEND_TEST(attention, a_hugely_negative_score_is_still_seen) {
  const Tensor key = -(arange(40).to(float32) + 1).view({1, 1, 40, 1}).expand({1, 1, 40, 16}) * 0x1p100;
  const Tensor value = randn({1, 1, 40, 16});
  check_close(scaled_dot_product_attention(ones({1, 1, 70, 16}), key, value),
              value.slice(2, 0, 1).expand({1, 1, 70, 16}), exact);
}

TENON_BACKEND_TEST(attention, a_long_sum_of_values_does_not_drift) {
  const Tensor keys = randn({40, 8, 3001, 16});
  const Tensor values = full({1, 1, 1, 16}, 1.7F).expand(keys.shape());
  const Tensor out = scaled_dot_product_attention(randn({40, 8, 40, 16}), keys, values);
  check_near(out.to(float64).mean().item<double>(), 1.7F, 3e-7);
}

TENON_BACKEND_TEST(attention, many_heads_and_long_sequences) {
  // A GPU takes taller tiles for the first, and cuDNN for the second.
  if (!session.device().id().starts_with("cuda")) return;
  for (const Shape& shape : {Shape{20, 8, 200, 32}, Shape{2, 8, 1031, 64}}) {
    const List x{randn(shape, {bfloat16}).requires_grad_(), randn(shape, {bfloat16}).requires_grad_(),
                 randn(shape, {bfloat16}).requires_grad_()};
    const Tensor actual = scaled_dot_product_attention(x[0], x[1], x[2], {.is_causal = true});
    const Tensor expected = plain_attention(x, tril(ones({shape[2], shape[2]}, {bool_})));
    check_close(actual, expected, within(4e-2));
    check_close(cat(grad(actual.sum(), x), 2), cat(grad(expected.sum(), x), 2), within(4e-2));
  }
}

TENON_BACKEND_TEST(attention, replays_start_from_a_clear_workspace) {
  // cuDNN counts its tiles and sums the queries' gradient there, and the steps before it reuse that memory.
  if (!session.device().id().starts_with("cuda")) return;
  const auto function = [](const Tensor& given) {
    const Tensor x = given.detach().requires_grad_();
    Tensor y = x;
    for (int layer = 0; layer < 2; ++layer) y = scaled_dot_product_attention(y * 2, y.sin(), y, {.is_causal = true});
    return grad(y.square().sum(), {x})[0];
  };
  const auto step = compile(function);
  for (int call = 0; call < 5; ++call) {
    const Tensor x = randn({2, 8, 1031, 64}, {bfloat16});
    const Tensor expected = function(x);
    check_close(step(x), expected, Tolerance{0, 2e-2 * abs(expected).amax().item<double>()});
  }
}

TENON_BACKEND_TEST(attention, forward_and_backward_may_take_different_kernels) {
  // On a GPU, cuDNN takes only the direction in which the longer sequence fills the card.
  if (!session.device().id().starts_with("cuda")) return;
  for (const auto& [queries, keys] : {std::pair{256, 16500}, {16500, 256}}) {
    const List x{randn({2, 2, queries, 64}, {bfloat16}).requires_grad_(),
                 randn({2, 2, keys, 64}, {bfloat16}).requires_grad_(),
                 randn({2, 2, keys, 64}, {bfloat16}).requires_grad_()};
    const Tensor upstream = randn({2, 2, queries, 64}, {bfloat16});
    const std::vector actual = grad((scaled_dot_product_attention(x[0], x[1], x[2]) * upstream).sum(), x);
    const std::vector expected = grad((plain_attention(x, ones({1}, {bool_})) * upstream).sum(), x);
    for (std::size_t i = 0; i < x.size(); ++i)
      check_close(actual[i], expected[i], Tolerance{0, 2e-2 * abs(expected[i]).amax().item<double>()});
  }
}

TENON_BACKEND_TEST(attention, lengths_that_keep_changing) {
  // The first four go to cuDNN, and the others to Tenon's kernels. The last comes back, and is then tuned.
  if (!session.device().id().starts_with("cuda")) return;
  const auto results = [](const List& x) {
    const Tensor y = scaled_dot_product_attention(x[0], x[1], x[2], {.is_causal = true});
    return List{y.detach(), cat(grad(y.sum(), x), 2)};
  };
  const auto step = compile(results);
  for (int64_t call = 0; call < 14; ++call) {
    const Shape shape{3, 7, 1000 + 8 * std::min<int64_t>(call, 5), 64};
    const List x{randn(shape, {bfloat16}).requires_grad_(), randn(shape, {bfloat16}).requires_grad_(),
                 randn(shape, {bfloat16}).requires_grad_()};
    const List actual = step(x);
    if (call != 4 && call != 13) continue;
    const Tensor expected = plain_attention(x, tril(ones({shape[2], shape[2]}, {bool_})));
    check_close(actual[0], expected, within(4e-2));
    check_close(actual[1], cat(grad(expected.sum(), x), 2), within(4e-2));
  }
}

TENON_BACKEND_TEST(attention, long_padded_sequences) {
  // A GPU takes taller tiles for the first, wide strips for the second, and matmuls for the third.
  if (!session.device().id().starts_with("cuda")) return;
  for (const auto& [shape, dtype] : {std::pair{Shape{12, 8, 301, 64}, bfloat16},
                                     {Shape{2, 3, 270, 128}, float16},
                                     {Shape{2, 3, 270, 128}, float32}}) {
    const List x{randn(shape, {dtype}).requires_grad_(), randn(shape, {dtype}).requires_grad_(),
                 randn(shape, {dtype}).requires_grad_()};
    const Tensor sees = arange(shape[2]) < randint(1, shape[2], {shape[0], 1, 1, 1}) + 60;
    const Tensor actual = scaled_dot_product_attention(x[0], x[1], x[2], {.attn_mask = sees});
    const Tensor expected = plain_attention(x, sees);
    const Tolerance tolerance = within(dtype == float32 ? 2e-5 : 4e-2);
    check_close(actual, expected, tolerance);
    check_close(cat(grad(actual.sum(), x), 2), cat(grad(expected.sum(), x), 2), tolerance);
  }
}

TENON_BACKEND_TEST(attention, few_queries_or_few_keys_against_many) {
  // A GPU's blocks share the longer sequence, and add up their gradients.
  if (!session.device().id().starts_with("cuda")) return;
  for (const auto& [dtype, error] : {std::pair{float32, 4e-5}, {bfloat16, 5e-2}}) {
    for (const auto& [queries, keys] : {std::pair{1103, 77}, {9, 2111}, {1061, 1090}}) {
      const List x{randn({2, queries, 4, 40}, {dtype}).transpose(1, 2).requires_grad_(),
                   randn({2, keys, 2, 40}, {dtype}).transpose(1, 2).requires_grad_(),
                   randn({2, 2, keys, 24}, {dtype}).requires_grad_(), randn({queries, keys}).requires_grad_()};
      const Tensor upstream = randn({2, 4, queries, 24}, {dtype}) / 4;
      const Tensor all = ones({queries, keys}, {bool_});
      const Tensor padding = arange(keys) < tensor(std::vector<int64_t>{50, keys}).view({2, 1, 1, 1});
      const auto check = [&](AttentionOptions options, const Tensor& sees, const Tensor& bias) {
        BOOST_TEST_INFO_SCOPE(dtype << ", " << queries << " queries, " << keys << " keys");
        options.enable_gqa = true;
        const List wanted(x.begin(), x.end() - (bias.defined() ? 0 : 1));
        const List actual = grad((scaled_dot_product_attention(x[0], x[1], x[2], options) * upstream).sum(), wanted);
        const List expected = grad((plain_attention(x, sees, bias) * upstream).sum(), wanted);
        for (std::size_t i = 0; i < wanted.size(); ++i) check_close(actual[i], expected[i], within(error));
      };
      check({.attn_mask = padding}, padding, {});
      check({.attn_mask = x[3], .is_causal = true}, tril(all), x[3]);
    }
  }
}

TENON_BACKEND_TEST(attention, half_types) {
  AttentionCase{72, 32, bfloat16, 4e-2}.check_all();
  AttentionCase{128, 32, float16, 5e-3}.check({.is_causal = true, .enable_gqa = true}, tril(ones({128, 128}, {bool_})));
}

TENON_BACKEND_TEST(attention, half_types_with_one_query_or_odd_sizes) {
  for (const auto& [queries, keys, features] :
       {std::array{1, 37, 64}, {5, 1, 16}, {19, 131, 24}, {9, 9, 5}, {70, 150, 80}, {40, 65, 96}}) {
    const List x{randn({1, 2, queries, features}, {bfloat16}).requires_grad_(),
                 randn({1, 2, keys, features}, {bfloat16}).requires_grad_(),
                 randn({1, 2, keys, features}, {bfloat16}).requires_grad_()};
    for (const bool is_causal : {false, true}) {
      BOOST_TEST_INFO_SCOPE(queries << " queries, " << keys << " keys, causal " << is_causal);
      const Tensor actual = scaled_dot_product_attention(x[0], x[1], x[2], {.is_causal = is_causal});
      const Tensor expected = plain_attention(x, tril(ones({queries, keys}, {bool_}), is_causal ? 0 : keys));
      check_close(actual, expected, within(4e-2));
      check_close(cat(grad(actual.sum(), x), 2), cat(grad(expected.sum(), x), 2), within(4e-2));
    }
  }
}

TENON_BACKEND_TEST(attention, across_sequences_with_a_learned_bias) {
  for (const auto& [dtype, error] : {std::pair{float32, 2e-5}, {bfloat16, 5e-2}}) {
    for (const auto& [queries, keys, features, values] :
         {std::array{67, 131, 40, 24}, {130, 35, 128, 128}, {5, 301, 7, 9}}) {
      BOOST_TEST_INFO_SCOPE(dtype << ", " << queries << " queries, " << keys << " keys");
      const List x{randn({2, 2, queries, features}, {dtype}).requires_grad_(),
                   randn({2, 1, keys, features}, {dtype}).requires_grad_(),
                   randn({2, 1, keys, values}, {dtype}).requires_grad_(), randn({2, queries, keys}).requires_grad_()};
      const Tensor upstream = randn({2, 2, queries, values}, {dtype});
      const Tensor actual = scaled_dot_product_attention(
          x[0], x[1], x[2], {.attn_mask = x[3], .enable_gqa = true, .causal_lower_right = true});
      const Tensor expected = plain_attention(x, tril(ones({queries, keys}, {bool_}), keys - queries), x[3]);
      check_close(actual, expected, within(error));
      const List gradients = grad((actual * upstream).sum(), x);
      const List expected_gradients = grad((expected * upstream).sum(), x);
      for (std::size_t i = 0; i < x.size(); ++i) check_close(gradients[i], expected_gradients[i], within(error));
    }
  }
}

TENON_BACKEND_TEST(attention, new_tokens_see_all_of_a_cache) {
  for (const auto& [dtype, error] : {std::pair{float32, 2e-5}, {float16, 4e-3}}) {
    const List x{randn({1, 6, 700, 16}, {dtype}), randn({1, 2, 700, 16}, {dtype}), randn({1, 2, 700, 16}, {dtype})};
    const Tensor all = plain_attention(x, tril(ones({700, 700}, {bool_})));
    for (const int64_t count : {1, 3, 200}) {
      const Tensor last = x[0].slice(2, -count);
      check_close(scaled_dot_product_attention(last, x[1], x[2], {.enable_gqa = true, .causal_lower_right = true}),
                  all.slice(2, -count), within(error));
    }
    const Tensor seen = arange(700) <= 41;
    check_close(
        scaled_dot_product_attention(x[0].slice(2, 41, 42), x[1], x[2], {.attn_mask = seen, .enable_gqa = true}),
        all.slice(2, 41, 42), within(error));
  }
}

TENON_BACKEND_TEST(attention, a_huge_finite_bias_hides_nothing_and_a_bool_hides_nan) {
  const Tensor x = randn({1, 1, 20, 8});
  const Tensor value = randn({1, 1, 20, 8}).requires_grad_();
  const Tensor even = scaled_dot_product_attention(x, x, value, {.attn_mask = full({20}, finfo(float32).min)});
  check_close(even, value.detach().mean(2, {.keepdim = true}).expand(x.shape()), within(1e-5));
  check_close(grad(even.sum(), {value})[0], ones_like(x), within(1e-5));
  const Tensor spoiled = x.clone();
  spoiled.select(2, 19).fill_(NAN);
  check_close(scaled_dot_product_attention(x, spoiled, x, {.attn_mask = arange(20) < 19}),
              scaled_dot_product_attention(x, x.slice(2, 0, 19), x.slice(2, 0, 19)), within(1e-5));
}

TENON_BACKEND_TEST(attention, values_may_have_more_heads_than_keys) {
  const List x{randn({1, 4, 9, 8}), randn({1, 2, 9, 8}), randn({1, 4, 9, 8})};
  check_close(scaled_dot_product_attention(x[0], x[1], x[2], {.enable_gqa = true}),
              plain_attention(x, ones({}, {bool_})), within(2e-5));
}

TENON_BACKEND_TEST(attention, dropout_has_one_mask_in_every_dtype_and_derivative) {
  const Tensor values = randn({3, 2, 4, 150, 16}).to(bfloat16);
  const Tensor padding = arange(150) < tensor(std::vector<int64_t>{60, 149}).view({2, 1, 1, 1});
  const auto run = [&](DType dtype, bool create_graph) {
    manual_seed(5);
    const Tensor x = values.to(dtype).detach().requires_grad_();
    const Tensor out = scaled_dot_product_attention(x[0], x[1].slice(1, 2), x[2].slice(1, 2),
                                                    {.attn_mask = padding, .dropout_p = 0.3, .enable_gqa = true});
    return cat({out.unsqueeze(0), grad((out * values[0]).sum(), {x}, {.create_graph = create_graph})[0]}).detach();
  };
  const Tensor expected = run(float64, false);
  check_close(run(float32, false), expected, within(5e-5));
  check_close(run(float32, true), expected, within(5e-5));
  check_close(run(bfloat16, false), expected, within(1e-1));
}

/// The values share an offset, which moves no gradient of a query but leaves the result few digits for the rest.
TENON_BACKEND_TEST(attention, gradients_for_few_keys_do_not_depend_on_the_rounded_result) {
  const Tensor values = randn({3, 2, 4, 9, 16}).to(bfloat16);
  for (const double p : {0.0, 0.3}) {
    const auto run = [&](DType dtype) {
      manual_seed(5);
      const Tensor query = values[0].to(dtype).detach().requires_grad_();
      const Tensor value = (values[2] + (p == 0 ? 60 : 0)).to(dtype);
      return grad(scaled_dot_product_attention(query, values[1].to(dtype), value, {.dropout_p = p}).sum(), {query})[0];
    };
    check_close(run(bfloat16), run(float64), within(4e-2));
  }
}

TENON_BACKEND_TEST(attention, dropped_weights_are_independent_of_their_neighbours) {
  const Tensor x = zeros({64, 64, 1});
  const Tensor dropped = (scaled_dot_product_attention(x, x, eye(64), {.dropout_p = 0.25}) == 0).to(float64);
  const Tensor in_rows = dropped.slice(2, 1) * dropped.slice(2, 0, -1);
  check_values(dropped.mean(), {0.25}, within(0.004));
  check_values(in_rows.mean(), {0.0625}, Tolerance{0, 0.003});
  check_values((dropped.slice(1, 1) * dropped.slice(1, 0, -1)).mean(), {0.0625}, Tolerance{0, 0.003});
  check_values((in_rows.slice(1, 1) * in_rows.slice(1, 0, -1)).mean(), {0.0625 * 0.0625}, Tolerance{0, 0.001});
}

TENON_BACKEND_TEST(attention, second_derivative_in_a_half_type) {
  const Tensor x = randn({1, 2, 16, 16}, {bfloat16}).requires_grad_();
  const auto penalty_gradient = [&](const Tensor& out) {
    const Tensor slope = grad(sum(square(out.to(float32))), {x}, {.create_graph = true})[0];
    return grad(mean(square(slope.to(float32))), {x})[0];
  };
  const Tensor expected = penalty_gradient(plain_attention({x, x, x}, ones({}, {bool_})));
  check_close(penalty_gradient(scaled_dot_product_attention(x, x, x)), expected,
              within(0.03 * amax(abs(expected)).item<double>()));
}

TENON_BACKEND_TEST(attention, memory_grows_linearly) {
  if (!has_every_kernel()) return;
  const auto peak_bytes = [&](int64_t length, bool compiles) {
    const Tensor x = randn({8, length, 2}).requires_grad_();
    const auto function = [&] { scaled_dot_product_attention(x, x, x).sum().backward(); };
    session.device().reset_peak_stats();
    compiles ? compile(function)() : function();
    return session.device().pool_stats().peak_allocated_bytes;
  };
  constexpr std::size_t all_scores = sizeof(float) * 8 * 2048 * 2048;
  for (const bool compiles : {false, true}) BOOST_CHECK_LT(peak_bytes(2048, compiles), all_scores / 3);
}

TENON_BACKEND_TEST(attention, dropout_keeps_the_mean_and_its_mask) {
  const Tensor x = zeros({8, 400, 1});
  const Tensor value = ones({8, 400, 1}).requires_grad_();
  const Tensor out = scaled_dot_product_attention(x, x, value, {.dropout_p = 0.5});
  check_values(out.mean(), {1}, within(0.01));
  check_values(sqrt(var(out.detach())), {0.05}, within(0.005));
  check_close(grad(out.sum(), {value})[0].sum(1), out.detach().sum(1), within(1e-5));
}

TENON_BACKEND_TEST(attention, bad_operands) {
  const Tensor x = zeros({2, 4, 3, 8});
  const Tensor fewer = zeros({2, 2, 3, 8});
  TENON_CHECK_THROWS(ShapeError, scaled_dot_product_attention(x, zeros({2, 4, 3, 7}), x), "[2, 4, 3, 7]");
  TENON_CHECK_THROWS(ShapeError, scaled_dot_product_attention(x, fewer, fewer), "[2, 2, 3, 8]", "enable_gqa");
  TENON_CHECK_THROWS(ShapeError, scaled_dot_product_attention(x, x, x, {ones({3, 4}, {bool_})}), "mask [3, 4]");
  TENON_CHECK_THROWS(DTypeError, scaled_dot_product_attention(x, x, x, {ones({3, 3}, {int64})}), "int64");
  TENON_CHECK_THROWS(DTypeError, scaled_dot_product_attention(x, x, x.to(float64)), "float64");
  TENON_CHECK_THROWS(ValueError, scaled_dot_product_attention(x, x, x, {.dropout_p = 2}), "dropout_p");
  TENON_CHECK_THROWS(ShapeError, rotary_embedding(zeros({3, 5})), "[3, 5]", "even");
  TENON_CHECK_THROWS(ShapeError, rotary_embedding(x, {arange(4)}), "positions [4]");
}

TENON_BACKEND_TEST(attention, positions_of_two_axes_go_to_the_samples) {
  const Tensor x = randn({4, 4, 5, 8});
  const Tensor positions = arange(20).view({4, 5});
  const Tensor turned = rotary_embedding(x, {positions});
  for (int sample = 0; sample < 4; ++sample)
    check_close(turned[sample], rotary_embedding(x[sample], {positions[sample]}));
  check_close(rotary_embedding(x.transpose(0, 1), {positions.unsqueeze(0)}).transpose(0, 1), turned);
  TENON_CHECK_THROWS(ShapeError, rotary_embedding(x.narrow(0, 0, 3), {positions}), "[4, 1, 5]", "[1, 4, 5]");
  TENON_CHECK_THROWS(ShapeError, rotary_embedding(x, {arange(4).view({4, 1})}), "[4, 1, 1]", "[1, 4, 1]");
}

TENON_BACKEND_TEST(attention, more_samples_or_heads_than_a_grid_has_rows) {
  const std::int64_t many = session.device().id().starts_with("cuda") ? 70000 : 70;  // Only CUDA has such a limit.
  for (const Shape& shape : {Shape{many, 1, 8, 16}, Shape{1, many, 8, 16}}) {
    const auto run = [values = randn(shape).to(bfloat16)](DType dtype) {
      const Tensor x = values.to(dtype).detach().requires_grad_();
      const Tensor y = scaled_dot_product_attention(x, x, x);
      return cat({y, grad(y.sum(), {x})[0]}).to(float32);
    };
    BOOST_CHECK(allclose(run(bfloat16), run(float32), {.rtol = 0.03, .atol = 0.03}));
  }
}

}  // namespace
}  // namespace tenon::test
