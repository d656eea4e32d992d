// What the comparison with PyTorch cannot show: tying, lists, printing, and mistakes.

#include "tests/support/test.hpp"

namespace tenon::test {
namespace {

TENON_BACKEND_TEST(layers, the_padding_row_starts_at_zero) {
  const nn::Embedding table(4, 3, {.padding_idx = -1, .dtype = float64});
  check_values(table(tensor({3})), {0, 0, 0}, exact);
  BOOST_CHECK(all(table(arange(3)) != 0).item<bool>());
  BOOST_CHECK(table.weight.is_leaf() && table.weight.dtype() == float64);
  // Rows that are given stay as they are.
  check_values(nn::Embedding(ones({2, 1}), 0).weight, {1, 1}, exact);
}

TENON_BACKEND_TEST(layers, a_tied_weight_is_updated_once_and_stays_tied) {
  const nn::Embedding table(tensor({{2.0}}));
  const nn::Linear head(table.weight);
  const nn::Sequential model{table, head};
  model.to(float64);
  BOOST_CHECK(head.weight.is_same(table.weight));
  BOOST_CHECK_EQUAL(model.parameters().size(), 1);
  model(tensor({0})).sum().backward();
  optim::SGD(model.parameters(), {.lr = 0.125}).step();
  check_values(head.weight, {2 - 0.125 * 4}, exact);

  const nn::Linear first(2, 3);
  const Tensor x = randn({2});
  check_close(nn::Linear(first.weight, first.bias)(x), first(x), exact);
}

TENON_BACKEND_TEST(layers, module_list) {
  nn::ModuleList<nn::Linear> list{nn::Linear(1, 2)};
  const nn::ModuleList<nn::Linear> copy = list;
  list.push_back(nn::Linear(2, 3, {.bias = false}));
  BOOST_REQUIRE_EQUAL(copy.size(), 2);
  BOOST_CHECK_EQUAL(copy.named_parameters().back().name, "1.weight");
  BOOST_CHECK(copy[-1].weight.is_same(list[1].weight));
  Tensor x = ones({1});
  for (const nn::Linear& layer : copy) x = layer(x);
  BOOST_CHECK_EQUAL(x.shape(), Shape{3});
  list.eval();
  BOOST_CHECK(!copy[0].is_training());
  TENON_CHECK_THROWS(IndexError, list[2], "ModuleList", "index 2");
  TENON_CHECK_THROWS(IndexError, list[-3], "-3");
}

TENON_TEST(layers, printing) {
  const DeviceSession session("cpu");
  const nn::Embedding table(1000, 4);
  const nn::LayerNorm norm(4, {.bias = false});
  norm.requires_grad_(false);
  const nn::Sequential model{table, nn::Sequential{norm, nn::GELU()}, nn::Linear(table.weight)};
  BOOST_CHECK_EQUAL(printed(model),
                    "Sequential(\n"
                    "  (0): Embedding(1000, 4)\n"
                    "  (1): Sequential(\n"
                    "    (0): LayerNorm([4], eps=1e-05, elementwise_affine=true, bias=false)\n"
                    "    (1): GELU(approximate=none)\n"
                    "  )\n"
                    "  (2): Linear(in_features=4, out_features=1000, bias=false)\n"
                    ")");
  BOOST_CHECK_EQUAL(nn::summary(model),
                    "name        shape      dtype    device  role       elements\n"
                    "0.weight    [1000, 4]  float32  cpu     trainable     4,000\n"
                    "1.0.weight  [4]        float32  cpu     frozen            4\n"
                    "4,004 parameters, 4,000 trainable; 15.6 KiB in all\n");
  BOOST_CHECK_EQUAL(printed(nn::GRU(1, 2, {.num_layers = 3, .bidirectional = true})),
                    "GRU(1, 2, num_layers=3, bidirectional=true)");
}

TENON_BACKEND_TEST(layers, mistakes) {
  TENON_CHECK_THROWS(ShapeError, nn::Embedding(-1, 2), "Embedding", "-1");
  TENON_CHECK_THROWS(IndexError, nn::Embedding(3, 2, {.padding_idx = 3}), "padding_idx", "3");
  TENON_CHECK_THROWS(DTypeError, nn::Embedding(3, 2, {.dtype = int64}), "Embedding", "int64");
  TENON_CHECK_THROWS(DTypeError, nn::Embedding(3, 2)(ones({1})), "indices", "float32");
  TENON_CHECK_THROWS(ShapeError, nn::Embedding(ones({3})), "Embedding", "[3]");
  TENON_CHECK_THROWS(ShapeError, nn::Linear(ones({3})), "Linear", "[3]");
  TENON_CHECK_THROWS(ShapeError, nn::Linear(ones({3, 2}), ones({2})), "bias [2]", "[3, 2]");
  TENON_CHECK_THROWS(ShapeError, nn::LayerNorm(Shape{}), "LayerNorm", "normalized_shape");
  TENON_CHECK_THROWS(ShapeError, nn::RMSNorm(-2, {.elementwise_affine = false}), "RMSNorm", "-2");
  TENON_CHECK_THROWS(ValueError, nn::LayerNorm(2, {.eps = -1}), "eps", "-1");
  TENON_CHECK_THROWS(ShapeError, nn::LayerNorm(2)(ones({2, 3})), "[2]", "[2, 3]");
}

}  // namespace
}  // namespace tenon::test
