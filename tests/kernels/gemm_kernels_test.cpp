// Products, and the kernels built on them, at the sizes where their blocking and their threads change.

#include "tests/compiler/scenario.hpp"
#include "tests/kernels/instruction_sets.hpp"

namespace tenon::test {
namespace {

struct ProductSizes {
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

constexpr std::array product_sizes{
    ProductSizes{1, 1, 1},       ProductSizes{1, 75, 133},   // Dots, or `b` in shallow blocks.
    ProductSizes{77, 1, 45},     ProductSizes{3, 37, 1100},  // Dots in layers.
    ProductSizes{9, 117, 7},     ProductSizes{13, 41, 19},   // Short strips and panels.
    ProductSizes{8, 33, 21},     ProductSizes{22, 48, 9},    // Rows left over by the strips.
    ProductSizes{25, 20, 1600},                              // Layers.
    ProductSizes{203, 150, 530},                             // Packed strips, in several blocks of the depth.
    ProductSizes{300, 5, 70},                                // Turned.
    ProductSizes{14, 2100, 40},                              // Several blocks of columns.
    ProductSizes{7, 530, 270},                               // Dots of several vectors, to and fro.
    ProductSizes{3, 300, 900},                               // Sums.
    ProductSizes{2, 3, 9000},                                // Halves in several blocks of the depth.
};

/// The same values, in rows or columns that have gaps between them.
Tensor with_gaps(const Tensor& x, bool by_columns) {
  if (by_columns) return with_gaps(x.t(), false).t();
  return full({x.size(0), x.size(1) + 3}, nan, {x.dtype()}).slice(1, 1, -2).copy_(x);
}

TENON_TEST(cpu_products, are_exact_in_every_layout) {
  const ScopedThreadCount threads(3);
  const DeviceSession reference("cpu");
  for (const auto& [rows, columns, depth] : product_sizes) {
    const Tensor a = whole_numbers({rows, depth}, int64);
    const Tensor b = whole_numbers({depth, columns}, int64);
    const Tensor bias = whole_numbers({columns}, int64);
    const Tensor expected = matmul(a, b);  // Integers are multiplied by a reduction.
    with_each_instruction_set([&] {
      for (int layout = 0; layout < 8; ++layout) {
        BOOST_TEST_INFO_SCOPE(expected.shape() << ", depth " << a.size(1) << ", layout " << layout);
        for (const DType dtype : {float32, float64, layout % 3 == 0 ? float16 : bfloat16}) {
          const Tensor left = with_gaps(a.to(dtype), (layout & 1) != 0);
          const Tensor right = with_gaps(b.to(dtype), (layout & 2) != 0);
          if (layout < 4) {
            const Tensor offsets = with_gaps(bias.to(dtype).unsqueeze(0), layout == 3)[0];
            BOOST_CHECK(are_identical(linear(left, right.t(), offsets), (expected + bias).to(dtype)));
          } else {
            const Tensor out = with_gaps(full(expected.shape(), nan, {dtype}), dtype != float64 && layout != 5);
            BOOST_CHECK(are_identical(matmul_out(out, left, right), expected.to(dtype)));
          }
        }
      }
    });
  }
}

TENON_TEST(cpu_products, give_each_block_to_a_fused_map) {
  const ScopedThreadCount threads(3);
  with_each_instruction_set([] {
    for (const auto& [rows, columns, depth] : product_sizes) {
      const int64_t matrices = depth < 1000 ? 2 : 1;
      const Tensor a = whole_numbers({matrices, depth, rows}).transpose(1, 2);
      const Tensor b = whole_numbers({matrices, depth, columns});
      const List terms{whole_numbers({columns}), whole_numbers({matrices, rows, 1}),
                       whole_numbers({columns, rows}, float16).t()};
      const auto function = [&](const Tensor& left) {
        return tril(relu(matmul(left, b.to(left.dtype())) + terms[0]) * terms[1] - terms[2] + 2, 1);
      };
      for (const Tensor& left : {a, a.contiguous(), a.contiguous().to(bfloat16) * 4}) {
        BOOST_TEST_INFO_SCOPE(left.shape() << " with strides " << left.strides() << " times " << b.shape());
        const auto step = compile(function);
        BOOST_CHECK(are_identical(step(left), function(left)));
        check_mentions(printed(step.plan()), {"matmul+map"});
      }
    }
  });
}

/// Compares the output with that from a few channels at a time, whose products are narrow.
template <class Function>
void check_against_few_channels(const Function& function, const Tensor& x, const Tensor& weight) {
  constexpr int64_t channels = 128;
  const Tensor bias = whole_numbers({weight.size(0)});
  const List weights = split(weight, channels, 0);
  const List biases = split(bias, channels, 0);
  List pieces;
  for (std::size_t i = 0; i < weights.size(); ++i) pieces.push_back(function(x, weights[i], biases[i]));
  const Tensor expected = cat(pieces, 1);
  BOOST_CHECK(are_identical(function(x, weight, bias), expected));
  BOOST_CHECK(are_identical(compile(function)(x, weight, bias), expected));
}

Tensor dense_layer(const Tensor& x, const Tensor& weight, const Tensor& bias) { return relu(linear(x, weight, bias)); }

TENON_TEST(cpu_products, with_long_sides_agree_with_narrow_ones) {
  const ScopedThreadCount threads(3);
  const DeviceSession session("cpu");
  const auto convolve = [](const Tensor& x, const Tensor& weight, const Tensor& bias) {
    return conv2d(x, weight, bias);
  };
  check_against_few_channels(&dense_layer, whole_numbers({1540, 1537}), whole_numbers({1538, 1537}));
  check_against_few_channels(convolve, whole_numbers({1, 385, 41, 41}), whole_numbers({1538, 385, 2, 2}));
}

TENON_TEST(cpu_products, share_copies_of_a_tall_transposed_factor_among_blocks_of_columns) {
  const ScopedThreadCount threads(1);
  const DeviceSession session("cpu");
  check_against_few_channels(&dense_layer, whole_numbers({270, 1030}).t(), whole_numbers({2102, 270}));
}

TENON_TEST(cpu_products, round_alike_on_any_number_of_threads) {
  if (!has_own_products()) return;
  const DeviceSession session("cpu");
  const Tensor x = randn({6, 12, 40, 40}).requires_grad_();
  const Tensor filters = randn({20, 12, 3, 3}).requires_grad_();
  const auto results_on = [&](int count) {
    const ScopedThreadCount threads(count);
    const Tensor rows = x.reshape({-1, 48});
    List results =
        grad(sum(square(conv2d(x, filters))) + sum(square(scaled_dot_product_attention(x, x, x))), {x, filters});
    results.push_back(matmul(rows.t(), rows));
    const Tensor one_head = rows.narrow(0, 0, 500).view({1, 1, 500, 48});
    results.push_back(grad(sum(square(scaled_dot_product_attention(one_head, one_head, one_head))), {x})[0]);
    for (const DType dtype : {float32, bfloat16}) {
      const Tensor weights = repeat(x.detach().reshape({192, -1}), {3, 1}).to(dtype);
      results.push_back(linear(weights.narrow(0, 0, 7), weights));
      results.push_back(matmul(weights.t().narrow(0, 0, 3).contiguous(), weights));
      results.push_back(matmul(weights, weights.t()));
    }
    results.push_back(matmul(x.reshape({192, -1}), x.reshape({-1, 192})));
    return results;
  };
  const List alone = results_on(1);
  for (const int count : {2, 7, 70}) BOOST_CHECK(std::ranges::equal(results_on(count), alone, are_identical));
}

TENON_TEST(cpu_products, attend_in_one_launch_as_float64_does) {
  const ScopedThreadCount threads(3);
  with_each_instruction_set([] {
    for (const auto& [queries, keys, features] : {std::array{33, 70, 8}, {70, 33, 24}, {130, 300, 8}, {5, 1, 1}}) {
      const List x{randn({2, 4, queries, features}).requires_grad_(), randn({2, 2, keys, features}).requires_grad_(),
                   randn({2, 2, keys, 16}).requires_grad_()};
      const Tensor upstream = randn({2, 4, queries, 16});
      for (const AttentionOptions& options : {AttentionOptions{.enable_gqa = true},
                                              {.is_causal = true, .enable_gqa = true},
                                              {.attn_mask = 40 * randn({2, 1, queries, keys}), .enable_gqa = true}}) {
        BOOST_TEST_INFO_SCOPE(x[0].shape() << " on " << x[1].shape() << ", causal " << options.is_causal);
        const auto with_gradients = [&](DType dtype) {
          const Tensor out = scaled_dot_product_attention(x[0].to(dtype), x[1].to(dtype), x[2].to(dtype), options);
          List results = grad(out, x, {.grad_outputs = {upstream}});
          results.push_back(out.detach().to(float32));
          return results;
        };
        const auto is_close = [](const Tensor& a, const Tensor& b) { return amax(abs(a - b)).item<double>() < 1e-4; };
        BOOST_CHECK(std::ranges::equal(with_gradients(float32), with_gradients(float64), is_close));
      }
    }
    DeviceSession counted("cpu");
    const Tensor x = zeros({1, 1, 8, 8});
    counted.reset_report();
    scaled_dot_product_attention(x, x, x);
    BOOST_CHECK_EQUAL(counted.report().device_launches, 1);
  });
}

TENON_TEST(cpu_products, attend_with_few_queries_as_float64_does) {
  const ScopedThreadCount threads(3);
  with_each_instruction_set([] {
    for (const auto& [queries, keys, features] : {std::array{1, 700, 64}, {3, 257, 24}, {2, 1, 5}}) {
      for (const DType dtype : {float32, bfloat16, float16}) {
        const Tensor query = randn({2, queries, 6, features}, {dtype}).transpose(1, 2);
        const Tensor key = randn({2, 2, keys + 9, features}, {dtype}).narrow(2, 3, keys);
        const Tensor value = randn({2, 2, keys, 19}, {dtype});
        const Tensor late = (arange(keys) >= tensor({keys / 2, keys}).view({2, 1, 1, 1})).expand({2, 1, queries, keys});
        for (const AttentionOptions& options :
             {AttentionOptions{.enable_gqa = true},
              {.is_causal = true, .enable_gqa = true},
              {.attn_mask = late, .enable_gqa = true},
              {.attn_mask = 4 * randn({6, queries, keys}, {dtype}), .enable_gqa = true}}) {
          BOOST_TEST_INFO_SCOPE(dtype << query.shape() << " on " << key.shape() << ", causal " << options.is_causal);
          DeviceSession::current().reset_report();
          const Tensor found = scaled_dot_product_attention(query, key, value, options);
          BOOST_CHECK_EQUAL(DeviceSession::current().report().decompositions, 0U);
          const Tensor wide =
              scaled_dot_product_attention(query.to(float64), key.to(float64), value.to(float64), options);
          BOOST_CHECK(allclose(found.to(float64), wide, {.rtol = dtype == float32 ? 1e-5 : 0x1p-8, .atol = 1e-5}));
        }
      }
    }
  });
}

TENON_TEST(cpu_products, attention_passes_nan_on_and_ignores_hidden_keys) {
  with_each_instruction_set([] {
    const Tensor x = ones({1, 1, 8, 8});
    const Tensor keys = x.clone();
    keys.select(2, 5).fill_(nan);
    check_values(scaled_dot_product_attention(x, keys, x, {.is_causal = true}).select(3, 0),
                 {1, 1, 1, 1, 1, nan, nan, nan});
    const Tensor few = x.narrow(2, 0, 3);
    check_values(scaled_dot_product_attention(few, keys.slice(2, 3), x.slice(2, 3), {.is_causal = true}).select(3, 0),
                 {1, 1, nan});
  });
}

}  // namespace
}  // namespace tenon::test
